import { h, svg } from "./dom.js";
import {
  ago, badge, card, code, data, duration, empty, error, eventCard, fields, instant, link, muted, secondsBetween, section, stepDetails, toneOf,
} from "./parts.js";
import { standing } from "./runs.js";

export const run = {
  title: "Run",
  under: "runs",
  sources: ["run"],
  view: ({ status, run: found }) => found && [
    h("div", { class: "heading" },
      h("h1", {}, link("runs", { workflow: found.workflow }, found.workflow), found.handler !== "steps" && muted(found.handler), standing(found)),
      h("p", {}, "Fired ", ago(found.created_at, status.now), `, at ${instant(found.created_at)}. `, ending(found), phaseNote(found)),
      found.reorg_note && h("p", { class: "reorg-note" }, found.reorg_note),
      h("p", {}, code(found.key))),
    error(found.error),
    found.state === "held" && h("p", { class: "error warn" }, `Its payment is held: ${found.held}`),
    found.state === "awaiting approval" && h("p", { class: "error warn" }, `It awaits approval: ${found.reason}`),
    section("Steps", null, found.steps.length ? timeline(found, status.now) : empty(found.finished_at ? "It ended before its first step." : "No step has run yet. Steps appear here once a runner has room for the run.")),
    section(found.events ? "Events" : "Trigger", null, card(causes(found))),
    found.context && section("Alarm", null, card(h("div", { class: "event" }, data(found.context)))),
    (found.parent || found.follow_ups.length > 0) && section("Related runs", null, card(h("div", { class: "event" }, reorg(found)))),
  ],
};

function ending({ state, created_at, finished_at, wake_at }) {
  const took = finished_at && duration(secondsBetween(created_at, finished_at));
  if (state === "orphaned") return null;
  if (state === "failed") return `It failed at ${instant(finished_at)}, after ${took}. `;
  if (finished_at) return `It took ${took}. `;
  return wake_at && `It ${state === "retrying" ? "tries again" : "goes on"} at ${instant(wake_at)}. `;
}

function phaseNote({ phase }) {
  return phase && `Phase: ${phase}${phase === "unconfirmed" ? ", so it did not wait for its confirmations" : ""}.`;
}

function causes({ trigger, events }) {
  if (!events) return trigger.tx_hash ? eventCard(trigger) : h("div", { class: "event" }, data(trigger));
  const absent = (id) => h("div", { class: "event" }, h("h3", {}, muted(`${id}: did not match`)));
  return Object.entries(events).map(([id, event]) => (event ? eventCard(event, id) : absent(id)));
}

function reorg({ parent, follow_ups, reorg }) {
  const followUps = follow_ups.map((key) => [`on_${key.split(":")[0]}`, link("run", { key }, code(key))]);
  const first = parent ? link("run", { key: parent }, code(parent)) : undefined;
  return fields({ "first run": first, ...reorg, ...Object.fromEntries(followUps) });
}

function timeline({ steps, state, created_at, finished_at }, now) {
  const end = finished_at ?? now;
  const percent = (time) => Math.min(100, (100 * secondsBetween(created_at, time)) / Math.max(secondsBetween(created_at, end), 0.001));
  return card(h("ol", { class: "steps" }, steps.map((step) => {
    const until = step.finished_at ?? end;
    const x = Math.max(0, Math.min(99, percent(step.started_at)));
    const status = step.status !== "waiting" ? step.status : finished_at ? "stopped" : state;
    const failedAt = step.failed_at ?? step.finished_at;
    const bar = svg("rect", { class: toneOf(status), x, width: Math.max(1, percent(until) - x), height: 1 });
    return h("li", { "data-key": step.id },
      badge(status),
      h("h3", {}, step.id, muted(` ${step.kind}`, step.attempts > 1 && `, ${step.attempts} attempts`, "item_count" in step && `, ${step.item_count} items`)),
      svg("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" }, bar),
      h("time", { title: `Started at ${instant(step.started_at)}` }, duration(secondsBetween(step.started_at, until))),
      h("div", { class: "outcome" },
        step.details && h("div", { class: "details" }, stepDetails(step)),
        error(step.error && [failedAt && `${instant(failedAt)}: `, step.error]),
        step.output !== null && fields({ output: step.output })));
  })));
}
