import { h, svg } from "./dom.js";
import {
  ago, badge, card, code, data, duration, empty, error, eventCard, fields, instant, link, muted, secondsBetween, section, toneOf,
} from "./parts.js";
import { standing } from "./runs.js";

export const run = {
  title: "Run",
  under: "runs",
  sources: ["run"],
  view: ({ status, run: found }) => found && [
    h("div", { class: "heading" },
      h("h1", {}, link("runs", { workflow: found.workflow }, found.workflow), found.handler !== "steps" && muted(found.handler), standing(found)),
      h("p", {}, "Fired ", ago(found.created_at, status.now), `, at ${instant(found.created_at)}. `, ending(found)),
      h("p", {}, code(found.key))),
    error(found.error),
    section("Steps", null, found.steps.length ? timeline(found, status.now) : empty("No step has run.")),
    section(found.events ? "Events" : "Trigger", null, card(causes(found))),
    (found.parent || found.follow_ups.length > 0) && section("Reorg", null, card(h("div", { class: "event" }, reorg(found)))),
  ],
};

function ending({ status, paused, created_at, finished_at, wake_at }) {
  if (status === "orphaned") return "A reorg took its event off the chain.";
  if (finished_at) return `It took ${duration(secondsBetween(created_at, finished_at))}.`;
  if (paused) return "A reorg has put its event in doubt, so it starts no new step.";
  return wake_at && `It goes on at ${instant(wake_at)}.`;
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

function timeline({ steps, created_at, finished_at }, now) {
  const end = finished_at ?? now;
  const percent = (time) => Math.min(100, (100 * secondsBetween(created_at, time)) / Math.max(secondsBetween(created_at, end), 0.001));
  return card(h("ol", { class: "steps" }, steps.map((step) => {
    const until = step.finished_at ?? end;
    const x = Math.max(0, Math.min(99, percent(step.started_at)));
    const bar = svg("rect", { class: toneOf(step.status), x, width: Math.max(1, percent(until) - x), height: 1 });
    return h("li", { "data-key": step.id },
      badge(step.status),
      h("h3", {}, step.id, muted(` ${step.kind}`, step.attempts > 1 && `, ${step.attempts} attempts`)),
      svg("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" }, bar),
      h("time", { title: `Started at ${instant(step.started_at)}` }, duration(secondsBetween(step.started_at, until))),
      h("div", { class: "outcome" }, error(step.error), step.output !== null && fields({ output: step.output })));
  })));
}
