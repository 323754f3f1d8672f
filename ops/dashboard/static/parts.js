// What several pages show in the same way.
import { h } from "./dom.js";

export const STATUSES = ["succeeded", "failed", "orphaned", "waiting", "running", "pending"];

const TONES = {
  good: ["succeeded", "live", "fired", "sent"],
  bad: ["failed", "retrying", "stalled", "halted"],
  warn: ["orphaned", "throttled", "timed out", "paused", "held", "awaiting approval", "stopped"],
  busy: ["running", "waiting", "catching up", "awaiting depth", "waiting in a correlation"],
};
const LISTED_LEVELS = 3;
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

export const number = (value) => (value === null || value === undefined ? "–" : Number(value).toLocaleString("en"));
export const secondsBetween = (from, to) => (new Date(to) - new Date(from)) / 1000;
export const instant = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
export const shortened = (text) => (text.length > 20 ? `${text.slice(0, 10)}…${text.slice(-6)}` : text);

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  return rounded(seconds);
}

export function rounded(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

export function href(page, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#/${page}${query && "?"}${query}`;
}

export const link = (page, params, ...children) => h("a", { href: href(page, params) }, children);
export const muted = (...children) => h("span", { class: "muted" }, children);
export const code = (text) => h("code", {}, text);
export const empty = (text) => h("p", { class: "empty" }, text);
export const error = (text) => text && h("p", { class: "error" }, text);
export const card = (...children) => h("div", { class: "card" }, children);
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
export const badge = (word) => h("span", { class: `badge ${toneOf(word)}` }, word);

export const ago = (time, now) =>
  h("time", { datetime: time, title: instant(time) }, `${rounded(secondsBetween(time, now))} ago`);

export const heading = (title, note) => h("div", { class: "heading" }, h("h1", {}, title), h("p", {}, note));

export const section = (title, aside, ...children) =>
  h("section", {}, h("div", { class: "title" }, h("h2", {}, title), aside), children);

// A column is [heading, class, cell]. On a narrow screen the class places the cell, and the heading labels it.
export function table(kind, columns, rows, keyOf) {
  const head = columns.map(([title, type]) => h("th", { class: type, scope: "col" }, title));
  const cells = (row) => columns.map(([title, type, cell]) => h("td", { class: type, "data-label": title }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row)));
  return card(h("table", { class: kind }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

const explorerLink = (url) => url && [" ", h("a", { href: url, target: "_blank", rel: "noreferrer" }, "explorer")];
const own = (map, key) => (map && Object.hasOwn(map, key) ? map[key] : undefined);

// `shown` has the labels, links and amounts that the server has found for an event or a payment.
export function fields(entries, depth = 0, shown = {}) {
  const given = Object.entries(entries).filter(([, value]) => value !== undefined);
  const cell = (name, value) => inWords(depth === 0 && own(shown.amounts, name), data(value, depth + 1, shown));
  return h("dl", {}, given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, cell(name, value))]));
}

const inWords = (words, exact) => (words ? h("span", {}, h("strong", {}, words), " ", exact) : exact);

// Each level of a list takes some of the width, so the deeper ones are written as JSON, which wraps.
export function data(value, depth = 0, shown = {}) {
  if (value instanceof Node) return value;
  if (typeof value === "object" && value !== null && Object.keys(value).length && depth < LISTED_LEVELS) return fields(value, depth, shown);
  const exact = code(typeof value === "string" && value ? value : JSON.stringify(value));
  const address = typeof value === "string" && own(shown.addresses, value);
  return address ? h("span", {}, inWords(address.label, exact), explorerLink(address.url)) : exact;
}

export function stepDetails({ details, shown }) {
  const transaction = shown?.tx_url && h("span", {}, code(details.transaction), explorerLink(shown.tx_url));
  return fields(transaction ? { ...details, transaction } : details, 0, shown);
}

export function eventCard(event, label) {
  const { contract, name, network, args, block_number, block_timestamp, log_index, tx_hash, address, phase, shown = {} } = event;
  const isCall = "call_index" in event;
  const place = `${number(block_number)}, ${isCall ? `${event.call_type} ${event.call_index}` : `log ${log_index}`}, at ${instant(block_timestamp * 1000)}`;
  return h("div", { class: "event" },
    h("h3", {}, label && muted(`${label}: `), `${contract}.${name}`, muted(` on ${network}`)),
    Object.keys(args).length > 0 && fields(args, 0, shown),
    fields({
      transaction: h("span", {}, h("a", { href: href("why", { tx: tx_hash }), title: "Ask why" }, code(tx_hash)), explorerLink(shown.tx_url)),
      ...(isCall
        ? { from: event.from, [event.to ? "to" : "creates"]: address, value: event.value, status: h("span", {}, event.status) }
        : { contract: address, sender: event.tx?.from }),
      block: h("span", {}, place),
      phase: phase && h("span", {}, phase),
    }, 0, { ...shown, amounts: { value: shown.native } }));
}

// Goes under a list that is cut. `which` says which rows it kept.
export const cutNote = (rows, total, which = "first") =>
  total > rows.length && h("p", { class: "muted" }, `The ${which} ${rows.length} of ${number(total)}.`);

export const pager = (back, forth) => h("div", { class: "pager" }, h("span", {}, back), h("span", {}, forth));

export const searchBox = (name, label, value, placeholder) =>
  h("label", { class: "grow" }, h("span", {}, label),
    h("input", { type: "search", name, value: value ?? "", placeholder, spellcheck: "false", autocomplete: "off" }));
