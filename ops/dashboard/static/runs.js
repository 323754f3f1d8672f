import { h } from "./dom.js";
import {
  STATUSES, ago, badge, code, duration, empty, heading, link, muted, number, searchBox, secondsBetween, shortened, table,
} from "./parts.js";

export const runs = {
  title: "Runs",
  sources: ["runs"],
  view: ({ status, runs: found }, params) => [
    heading("Runs", "Newest first."),
    h("form", { role: "search", "data-eager": "true" },
      searchBox("q", "Search", params.q, "Transaction hash, run key or workflow"),
      choice("workflow", "Workflow", found?.workflows ?? [], params.workflow),
      choice("status", "Status", STATUSES, params.status)),
    found && (found.runs.length ? runTable(found.runs, status.now) : nothing(params)),
    found && h("div", { class: "pager" },
      h("span", {}, params.before && link("runs", { ...params, before: null }, "← Newest")),
      h("span", {}, found.older && link("runs", { ...params, before: found.older }, "Older →"))),
  ],
};

function choice(name, label, options, chosen) {
  const option = (value) => h("option", { value, selected: value === (chosen ?? ""), "data-key": `=${value}` }, value || "All");
  const values = new Set(["", ...options, chosen ?? ""]);
  return h("label", {}, h("span", {}, label), h("select", { name }, [...values].map(option)));
}

function nothing(params) {
  if (/^0x[0-9a-f]{64}$/i.test(params.q?.trim())) {
    return empty(["No run matches. ", link("why", { tx: params.q }, "Ask why")]);
  }
  return empty(Object.keys(params).length ? "No run matches." : "Nothing has fired yet.");
}

function cause(run) {
  if (!run.tx_hash) return muted(run.key.split(":")[0]);
  return [`${run.contract}.${run.event} `, muted(`on ${run.network}, block ${number(run.block_number)}`)];
}

export const standing = (run) => badge(run.paused && !run.finished_at ? "paused" : run.status);

export function runTable(rows, now) {
  const name = (run) => [link("run", { key: run.key }, run.workflow), run.handler !== "steps" && muted(` ${run.handler}`)];
  return table("runs", [
    ["Status", "status", standing],
    ["Workflow", "name", name],
    ["Trigger", "cause", (run) => [cause(run), run.error && h("span", { class: "reason" }, run.error)]],
    ["Transaction", "hash", (run) => run.tx_hash && code(shortened(run.tx_hash))],
    ["Took", "took", (run) => run.finished_at && duration(secondsBetween(run.created_at, run.finished_at))],
    ["Fired", "when", (run) => ago(run.created_at, now)],
  ], rows, (run) => run.key);
}
