// Routes and updates. The address holds all that the user has chosen, so any view can be reloaded or sent on.
//
// - Each source is asked for again only once it has answered, so a slow one neither piles up nor delays the others.
// - An answer belongs to the visit that asked for it, and cannot show on a later one.
// - What could not be renewed stays on the page, dimmed and under the reason.
import { alarms } from "./alarms.js";
import { approvals } from "./approvals.js";
import { h, show } from "./dom.js";
import { correlations, throttles } from "./holds.js";
import { overview } from "./overview.js";
import { error, href, number } from "./parts.js";
import { run } from "./run.js";
import { runs, runsInUse } from "./runs.js";
import { why } from "./why.js";

const UPDATE_MS = 2000;
const UNFOLDED_PROBLEMS = 2;
const TYPING_MS = 250;
const PATIENCE_MS = { status: 10_000, other: 40_000 };
const PAGES = new Map(Object.entries({ "": overview, runs, run, approvals, alarms, correlations, throttles, why }));

const [main, nav, problems, live, project] = ["main", "nav", "#problems", "#live", "#project"].map((name) => document.querySelector(name));
let visit = { data: {} };
const scrollPositions = new Map(); // by the id that each history entry is given in its state
let paused = false;
let typing;

async function ask(source, params) {
  // Relative, for a proxy that adds a path, but without the credentials that the address bar may hold.
  const url = new URL(`api/${source}?${new URLSearchParams(params)}`, location.origin + location.pathname);
  const signal = AbortSignal.timeout(PATIENCE_MS[source] ?? PATIENCE_MS.other);
  const response = await fetch(url, { signal }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok && answer) return { answer };
  const message = answer?.error ?? (response ? `rflow answered with status ${response.status}.` : "rflow does not answer.");
  return { failure: { message, mistake: response?.status === 400 } };
}

async function load(asker, source) {
  if (asker.asking.has(source)) return;
  asker.asking.add(source);
  // The page's frame needs `status`, so that request carries nothing that the user typed.
  const params = source === "status" ? {} : { ...asker.params, ...(source === "runs" && { keep: runsInUse(asker.answers.runs) }) };
  const { answer, failure } = await ask(source, params);
  asker.asking.delete(source);
  asker.data.failures[source] = failure;
  if (answer || failure.mistake) asker.data[source] = asker.answers[source] = answer;
  if (asker === visit) render();
}

function update() {
  for (const source of ["status", ...visit.page.sources]) load(visit, source);
  for (const source of askedOnce(visit)) {
    if (visit.data.failures[source]?.mistake === false) load(visit, source);
  }
}

const askedOnce = ({ page, params }) => page.once?.(params) ?? [];

function navigate() {
  if (visit.entry && visit.scrollBackTo === undefined) scrollPositions.set(visit.entry, scrollY);
  const entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const page = PAGES.get(name) ?? overview;
  const params = Object.fromEntries(new URLSearchParams(query));
  const arriving = page !== visit.page;
  // A list stays up while it is being narrowed, so that typing does not make the page jump.
  const kept = page.narrows && !arriving ? visit.data : { status: visit.data.status };
  if (arriving) main.replaceChildren();
  if (arriving && visit.page) main.focus({ preventScroll: true });
  if (arriving || params.before !== visit.params.before || params.skip !== visit.params.skip) scrollTo(0, 0);
  clearTimeout(typing);
  visit = { name, page, params, data: { ...kept, failures: {} }, answers: {}, asking: new Set(), entry, scrollBackTo: scrollPositions.get(entry) };
  render();
  update();
  for (const source of askedOnce(visit)) load(visit, source);
}

function render() {
  const { page, params, data } = visit;
  const failures = Object.values(data.failures).filter(Boolean);
  const outages = failures.filter((failure) => !failure.mistake).map((failure) => failure.message);
  const stale = ["status", ...page.sources].some((source) => data.failures[source]?.mistake === false);
  const trouble = new Set([...outages, ...(stale ? [] : data.status?.problems ?? [])]);
  document.title = [trouble.size > 0 && "⚠", page.title, "·", data.status?.project ?? "rflow"].filter(Boolean).join(" ");
  document.body.classList.toggle("stale", stale);
  live.className = stale ? "bad" : paused ? "warn" : trouble.size ? "plain" : "good";
  show(live, stale ? "Out of date" : paused ? "Paused" : "Live");
  show(project, data.status?.project);
  show(nav, [...PAGES].filter(([, listed]) => !listed.under).map(tab));
  const pauses = (data.status?.pauses ?? []).map(({ message }) => h("p", { class: "pause" }, message));
  show(problems, banners([...(page.listsProblems ? new Set(outages) : trouble)]), pauses);
  const mistakes = failures.filter((failure) => failure.mistake).map((failure) => failure.message);
  if (data.status) show(main, page.view(data, params), mistakes.map((message) => h("p", { class: "mistake error", role: "alert" }, message)));
  restoreScroll();
}

// A long list of problems would push the page itself off a small screen.
function banners(messages) {
  const rest = messages.slice(UNFOLDED_PROBLEMS);
  const more = `${rest.length} more ${rest.length === 1 ? "problem" : "problems"}`;
  return [
    messages.slice(0, UNFOLDED_PROBLEMS).map(error),
    rest.length > 0 && h("details", {}, h("summary", { class: "bad" }, more), rest.map(error)),
  ];
}

// After Back or Forward the page has its full height only once every source has answered.
function restoreScroll() {
  const loaded = [...visit.page.sources, ...askedOnce(visit)].every((source) => source in visit.data.failures);
  if (visit.scrollBackTo === undefined || !loaded) return;
  scrollTo(0, visit.scrollBackTo);
  visit.scrollBackTo = undefined;
}

function tab([name, page]) {
  const current = page === visit.page || name === visit.page.under;
  const total = visit.data.status?.[name];
  return h("a", { href: href(name), "aria-current": current && "page" }, page.title, total > 0 && h("span", { class: "total" }, number(total)));
}

function submit(form) {
  history.replaceState(null, "", href(visit.name, Object.fromEntries(new FormData(form))));
  navigate();
}

addEventListener("hashchange", () => {
  navigate();
  for (const field of main.querySelectorAll("input, select")) field.value = visit.params[field.name] ?? "";
});
main.addEventListener("submit", (event) => {
  event.preventDefault();
  submit(event.target);
});
main.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  if (target.form.dataset.eager) typing = setTimeout(() => submit(target.form), TYPING_MS);
});
live.addEventListener("click", () => {
  paused = !paused;
  paused ? render() : update();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  if (!main.querySelector("input")) {
    history.pushState(null, "", href("runs"));
    navigate();
  }
  main.querySelector("input")?.focus();
});

history.scrollRestoration = "manual";
const tick = () => paused || document.hidden || update();
document.addEventListener("visibilitychange", tick);
setInterval(tick, UPDATE_MS);
navigate();
