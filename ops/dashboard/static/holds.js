// What holds a firing back: open correlations and tripped throttles. Both count in block time.
import { h } from "./dom.js";
import { code, cutNote, empty, eventCard, heading, instant, link, muted, number, pager, rounded, searchBox, secondsBetween, table } from "./parts.js";

const PAGE_ROWS = 100;

function until(time, blockTime) {
  const seconds = secondsBetween(blockTime, time);
  return h("time", { datetime: time, title: instant(time) }, blockTime && seconds >= 0 ? `in ${rounded(seconds)}` : `at ${instant(time)}`);
}

export const correlations = {
  title: "Correlations",
  sources: ["correlations"],
  narrows: true,
  view: ({ correlations: rows }, params) => [
    heading("Open correlations", "Events that a trigger holds until others come, the first to expire on top. Times are block times."),
    h("form", { role: "search", "data-eager": "true" }, searchBox("q", "Search", params.q, "Workflow, transaction hash, address or value")),
    rows && (rows.length ? [rows.map(correlationCard), pages(rows, params)] : noCorrelations(params)),
  ],
};

function noCorrelations({ q, skip }) {
  if (q || skip) return empty(["No open correlation matches. ", link("correlations", {}, "Show all")]);
  return empty("No correlation is open. One appears here while a trigger that needs several events, such as `all`, has only some of them.");
}

function pages(rows, params) {
  const skip = Number(params.skip ?? 0);
  const [last, total] = [skip + rows.length, Number(rows[0].total)];
  return total > rows.length && pager(
    [skip > 0 && link("correlations", { ...params, skip: Math.max(0, skip - PAGE_ROWS) }, "← Previous"),
      muted(` ${number(skip + 1)} to ${number(last)} of ${number(total)}`)],
    last < total && link("correlations", { ...params, skip: last }, "Next →"));
}

function correlationCard({ id, workflow, events, waiting_for, detail, expires_at, block_time, slowest_network }) {
  const awaited = waiting_for.length ? [muted(" waits for "), waiting_for.join(", ")] : muted(`: ${detail}`);
  const slowest = slowest_network && `slowest network: ${slowest_network}${block_time ? `, at ${instant(block_time)}` : ""}`;
  return h("article", { class: "card correlation", "data-key": id },
    h("div", { class: "title" },
      h("h2", {}, link("runs", { workflow }, workflow), awaited),
      muted(expires_at ? ["expires ", until(expires_at, block_time)] : slowest)),
    Object.entries(events).map(([label, event]) => eventCard(event, label)));
}

const THROTTLE_COLUMNS = [
  ["Workflow", "name", ({ workflow }) => link("runs", { workflow }, workflow)],
  ["Network", "labelled", (row) => row.network],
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
      ? [table("throttles", THROTTLE_COLUMNS, rows, (row) => row.id), cutNote(rows, status.throttles)]
      : empty("No throttle is tripped. One appears here once a trigger with a `throttle` has fired as often as that allows.")),
  ],
};
