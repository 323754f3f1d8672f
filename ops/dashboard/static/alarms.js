// The keys that have fired and not yet recovered, and what each window or silence holds.
import { h } from "./dom.js";
import { code, cutNote, data, empty, heading, instant, link, muted, searchBox, section, table } from "./parts.js";

const workflowLink = ({ workflow }) => link("runs", { workflow }, workflow);
const keyText = (key) => (typeof key === "string" ? key : JSON.stringify(key));

const ALARM_COLUMNS = [
  ["Workflow", "name", workflowLink],
  ["Key", "labelled", ({ key }) => (key === null ? muted("none") : code(keyText(key)))],
  ["Since", "labelled", (row) => link("run", { key: row.run_key }, instant(row.since))],
  ["Values", "labelled", ({ values }) => (values === null ? muted("none") : data(values))],
];

const TRIGGER_COLUMNS = [
  ["Workflow", "name", workflowLink],
  ["Trigger", "labelled", (row) => row.trigger],
  ["Holds", "labelled", (row) => row.holds],
];

function alarmTable(rows, { q }) {
  if (!rows.length) return empty(q ? "No alarm matches." : "No alarm is on. One appears here from the firing of a `window`, `silence`, `query` or `read` trigger until its recovery.");
  return [table("alarms", ALARM_COLUMNS, rows, (row) => row.run_key), cutNote(rows, rows[0].total, "newest")];
}

export const alarms = {
  title: "Alarms",
  sources: ["alarms"],
  narrows: true,
  view: ({ alarms: found }, params) => [
    heading("Alarms", "Keys that have fired and not yet recovered, the newest on top."),
    h("form", { role: "search", "data-eager": "true" }, searchBox("q", "Search", params.q, "Workflow or key")),
    found && alarmTable(found.rows, params),
    found?.triggers.length > 0 && section("Windows and silences", null, table("windows", TRIGGER_COLUMNS, found.triggers, (row) => row.workflow)),
  ],
};
