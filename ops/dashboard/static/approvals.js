// The runs that wait for a person. The dashboard is read-only, so it shows what to type.
import { h } from "./dom.js";
import { code, empty, heading, instant, link, number, table } from "./parts.js";

const COLUMNS = [
  ["Workflow", "name", (row) => link("run", { key: row.run_key }, row.workflow)],
  ["Asks", "labelled", (row) => row.message],
  ["Rejected at", "labelled", (row) => instant(row.expires_at)],
  ["To approve", "labelled", (row) => code(`rflow runs approve ${row.target}`)],
];

const more = (rows) => rows[0].total > rows.length && h("p", { class: "muted" }, `The first ${rows.length} of ${number(rows[0].total)}.`);

export const approvals = {
  title: "Approvals",
  sources: ["approvals"],
  view: ({ approvals: rows }) => [
    heading("Awaiting approval", "The first to time out is on top."),
    rows && (rows.length
      ? [table("approvals", COLUMNS, rows, (row) => row.run_key), more(rows)]
      : empty("No run awaits approval. One appears here while it is at an `approval` step.")),
  ],
};
