import { h } from "./dom.js";
import { badge, card, empty, fields, heading, link, muted, number, searchBox } from "./parts.js";

const UNFOLDED_ROWS = 5; // of each workflow and outcome

export const why = {
  title: "Why",
  sources: [],
  // It costs calls to the node, so it is asked for once and not with every update.
  once: (params) => (params.tx ? ["why"] : []),
  view: ({ why: answers, failures }, params) => [
    heading("Why", "What each workflow made of a transaction, and the reason."),
    h("form", { role: "search" }, searchBox("tx", "Transaction hash", params.tx, "0x…"), h("button", {}, "Explain")),
    !params.tx && empty("Paste a transaction's hash to see which workflows it fired, and why the others did not."),
    params.tx && !answers && !failures.why && empty("Asking the node…"),
    answers && (answers.length ? explanation(answers.toSorted(seenFirst)) : empty("No workflow has a trigger on events, so no transaction can fire one.")),
  ],
};

const seenFirst = (a, b) => (a.outcome === "not seen") - (b.outcome === "not seen");

function explanation(answers) {
  const byWorkflow = [...Map.groupBy(answers, (each) => each.workflow)].map(([name, own]) => [name, Map.groupBy(own, (each) => each.outcome)]);
  const counts = (outcomes) => [...outcomes].map(([outcome, rows]) => h("span", {}, badge(outcome), rows.length > 1 && ` ${number(rows.length)}`));
  const unseen = byWorkflow.filter(([, outcomes]) => outcomes.size === 1 && outcomes.has("not seen")).map(([name]) => name);
  const seen = byWorkflow.filter(([name]) => !unseen.includes(name));
  return [
    card(h("ul", { class: "summary" },
      seen.map(([name, outcomes]) => h("li", {}, h("strong", {}, name), counts(outcomes))),
      unseen.length > 0 && h("li", {}, badge("not seen"), muted(unseen.join(", "))))),
    card(h("ol", { class: "answers" }, byWorkflow.map(([, outcomes]) => [...outcomes.values()].map(group)))),
  ];
}

function group(rows) {
  const rest = rows.slice(UNFOLDED_ROWS);
  const { workflow, outcome } = rows[0];
  return [
    rows.slice(0, UNFOLDED_ROWS).map(answer),
    rest.length > 0 && h("li", { class: "folded", "data-key": `${workflow} ${outcome}` },
      h("details", {}, h("summary", {}, `${number(rest.length)} more ${outcome} in ${workflow}`), h("ol", {}, rest.map(answer)))),
  ];
}

function answer({ workflow, network, event, log_index, call_index, outcome, detail, values, run_key }) {
  const place = call_index !== null ? `(call\u00a0${call_index})` : log_index !== null && `(log\u00a0${log_index})`;
  const log = [event, network && `on ${network}`, place].filter(Boolean).join(" ");
  return h("li", {},
    badge(outcome),
    h("div", {},
      h("h3", {}, workflow, muted(` ${log}`)),
      h("p", {}, detail),
      Object.keys(values ?? {}).length > 0 && fields(values),
      run_key && link("run", { key: run_key }, "Open the run")));
}
