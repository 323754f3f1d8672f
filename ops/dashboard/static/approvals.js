// The runs that wait for a person. The dashboard is read-only, so it shows what to type.
import { code, cutNote, empty, heading, instant, link, table } from "./parts.js";

const COLUMNS = [
  ["Workflow", "name", (row) => link("run", { key: row.run_key }, row.workflow)],
  ["Asks", "labelled", (row) => row.message],
  ["Rejected at", "labelled", (row) => instant(row.expires_at)],
  ["To approve", "labelled", (row) => code(`rflow runs approve ${row.target}`)],
];

export const approvals = {
  title: "Approvals",
  sources: ["approvals"],
  view: ({ approvals: rows }) => [
    heading("Awaiting approval", "The first to time out is on top."),
    rows && (rows.length
      ? [table("approvals", COLUMNS, rows, (row) => row.run_key), cutNote(rows, rows[0].total)]
      : empty("No run awaits approval. One appears here while it is at an `approval` step.")),
  ],
};
