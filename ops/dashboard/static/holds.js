// What holds a firing back: open correlations and tripped throttles. Both count in block time.
import { h } from "./dom.js";
import { code, empty, eventCard, heading, instant, link, muted, number, rounded, secondsBetween, table } from "./parts.js";

const more = (rows, total) => total > rows.length && h("p", { class: "muted" }, `The first ${rows.length} of ${number(total)}.`);

function until(time, blockTime) {
  const seconds = secondsBetween(blockTime, time);
  return h("time", { datetime: time, title: instant(time) }, blockTime && seconds >= 0 ? `in ${rounded(seconds)}` : `at ${instant(time)}`);
}

export const correlations = {
  title: "Correlations",
  sources: ["correlations"],
  view: ({ status, correlations: rows }) => [
    heading("Open correlations", "Sets of events that still lack one, the first to expire on top. Times are block times."),
    rows && (rows.length ? [rows.map(correlationCard), more(rows, status.correlations)] : empty("No correlation is open.")),
  ],
};

function correlationCard({ id, workflow, events, waiting_for, expires_at, block_time }) {
  return h("article", { class: "card correlation", "data-key": id },
    h("div", { class: "title" },
      h("h2", {}, link("runs", { workflow }, workflow), muted(" waits for "), waiting_for.join(", ")),
      muted("expires ", until(expires_at, block_time))),
    Object.entries(events).map(([label, event]) => eventCard(event, label)));
}

const THROTTLE_COLUMNS = [
  ["Workflow", "name", ({ workflow }) => link("runs", { workflow }, workflow)],
  ["Key", "labelled", (row) => (row.throttle_key === null ? muted("none") : code(row.throttle_key))],
  ["Phase", "labelled", (row) => row.phase],
  ["Runs in window", "labelled", (row) => number(row.count)],
  ["Fires again", "labelled", (row) => until(row.cooldown_until, row.block_time)],
  ["Window ends", "labelled", (row) => until(row.window_end, row.block_time)],
];

export const throttles = {
  title: "Throttles",
  sources: ["throttles"],
  view: ({ status, throttles: rows }) => [
    heading("Tripped throttles", "Until one opens again, the firings that it covers are dropped. Times are block times."),
    rows && (rows.length
      ? [table("throttles", THROTTLE_COLUMNS, rows, (row) => row.id), more(rows, status.throttles)]
      : empty("No throttle is tripped.")),
  ],
};
