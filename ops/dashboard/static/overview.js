import { h, svg } from "./dom.js";
import { STATUSES, ago, badge, empty, error, link, muted, number, rounded, section, table, toneOf } from "./parts.js";
import { latestRuns, noRuns, runTable } from "./runs.js";

const RECENT_RUNS = 6;
const FRESH_SECONDS = 5;
const BAR = 10;
const HEIGHT = 100;

export const overview = {
  title: "Overview",
  listsProblems: true,
  sources: ["workflows", "runs"],
  view: ({ status, workflows, runs }) => [
    h("h1", { class: "unseen" }, "Overview"),
    status.account.length > 0 && section("Problems", null, problemTable(status)),
    status.networks.length > 0 && section("Networks", null,
      h("div", { class: "networks" }, status.networks.map((network) => networkCard(network, status.plot)))),
    section("Workflows", workflows?.age_seconds > FRESH_SECONDS && muted(`counted ${rounded(workflows.age_seconds)} ago`),
      workflows ? workflowTable(workflows.rows, status.now) : empty("Counting runs…")),
    status.exports?.length > 0 && section("Exports", null, exportTable(status)),
    status.lists.length > 0 && section("Lists", null, listTable(status)),
    runs && section("Latest runs", link("runs", {}, "All runs"),
      runs.runs.length ? runTable(latestRuns(runs.runs, RECENT_RUNS), status.now) : noRuns()),
  ],
};

const rate = (value) => number(value >= 10 ? Math.round(value) : value.toFixed(1));
const figure = (label, value) => h("div", {}, h("span", {}, label), h("strong", {}, value));

function exportTable({ exports }) {
  const state = ({ state, problem }) => h("span", { class: `badge ${problem ? "bad" : toneOf(state)}`, title: problem }, state);
  return table("exports", [
    ["Export", "name", (row) => [row.export, " ", state(row), h("div", {}, muted(row.destination))]],
    ["Network", "labelled", ({ network }) => network],
    ["Written through block", "labelled", ({ cursor }) => number(cursor)],
    ["Blocks behind", "labelled", ({ lag }) => number(lag)],
  ], exports, (row) => `${row.export} ${row.network}`);
}

function listTable({ lists, now }) {
  const from = ({ first_blocks }) => Object.entries(first_blocks).map(([network, block]) => `${network} ${number(block)}`).join(", ");
  return table("lists", [
    ["List", "name", ({ name, source }) => [name, muted(source)]],
    ["Entries", "labelled", ({ size }) => number(size)],
    ["Changed", "labelled", ({ changed_at }) => changed_at && ago(changed_at, now)],
    ["Counts from block", "labelled", (list) => from(list) || muted("the next")],
  ], lists, ({ name }) => name);
}

function problemTable({ account, now }) {
  return table("account", [
    ["Problem", "name", ({ name }) => name],
    ["Cause", "cause", ({ cause }) => cause],
    ["Began", "when", ({ since }) => ago(since, now)],
  ], account, ({ name }) => name);
}

function networkCard(network, { samples, sample_seconds }) {
  const rates = network.logs_per_second;
  const lastMinute = rates.slice(-60 / sample_seconds);
  const mean = lastMinute.reduce((sum, value) => sum + value, 0) / (lastMinute.length || 1);
  return h("article", { class: "card network", "data-key": network.name },
    h("div", { class: "title" }, h("h3", {}, network.name, muted(` chain ${network.chain_id}`)), badge(network.state)),
    h("div", { class: "figures" },
      figure("Head", number(network.head)),
      figure("Blocks behind", number(network.lag_blocks)),
      figure("Block age", network.lag_seconds === null ? "–" : rounded(network.lag_seconds)),
      figure("Logs/s", rate(mean))),
    plot(rates, samples, sample_seconds),
    error(network.problem));
}

function plot(rates, samples, sampleSeconds) {
  const peak = Math.max(0, ...rates);
  const span = rounded(samples * sampleSeconds);
  const bars = rates.map((value, place) => {
    const height = value && Math.max(3, (HEIGHT * value) / peak);
    const box = { x: (samples - rates.length + place) * BAR, y: HEIGHT - height, width: BAR - 2, height };
    return svg("rect", box, svg("title", {}, `${rate(value)} logs/s`));
  });
  const label = `Logs per second over the last ${span}`;
  return h("figure", {},
    svg("svg", { viewBox: `0 0 ${samples * BAR} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, bars),
    h("figcaption", {}, [`${span} ago`, `peak ${rate(peak)} logs/s`, "now"].map((text) => h("span", {}, text))));
}

function workflowTable(workflows, now) {
  if (!workflows.length) return empty("This project has no workflows.");
  const named = ({ name, trigger, problem, retrying, last_failed_at }) => [
    link("runs", { workflow: name }, name),
    problem && [" ", h("span", { class: "badge bad", title: problem }, "failing")],
    muted(trigger),
    retrying > 0 && h("span", { class: "reason" }, `${number(retrying)} retrying`),
    last_failed_at && muted("last failed ", ago(last_failed_at, now)),
  ];
  const counts = STATUSES.map((status) => [status, "count", (workflow) => count(workflow, status)]);
  return table("workflows", [["Workflow", "name", named], ...counts], workflows, ({ name }) => name);
}

function count({ name, runs }, status) {
  if (!runs[status]) return h("span", { class: "zero" }, "0");
  return link("runs", { workflow: name, status }, h("span", { class: toneOf(status) }, number(runs[status])));
}
