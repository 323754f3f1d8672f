import { h } from "./dom.js";
import { badge, card, empty, fields, heading, link, muted, searchBox } from "./parts.js";

export const why = {
  title: "Why",
  sources: [],
  // It costs calls to the node, so it is asked for once and not with every update.
  once: (params) => (params.tx ? ["why"] : []),
  view: ({ why: answers, failures }, params) => [
    heading("Why", "What each workflow made of a transaction, and the reason."),
    h("form", { role: "search" }, searchBox("tx", "Transaction hash", params.tx, "0x…"), h("button", {}, "Explain")),
    params.tx && !answers && !failures.why && empty("Asking the node…"),
    answers && (answers.length ? card(h("ol", { class: "answers" }, answers.toSorted(seenFirst).map(answer))) : empty("No workflow watches events.")),
  ],
};

const seenFirst = (a, b) => (a.outcome === "not seen") - (b.outcome === "not seen");

function answer({ workflow, network, event, log_index, outcome, detail, values, run_key }) {
  const log = [event, network && `on ${network}`, log_index !== null && `(log\u00a0${log_index})`].filter(Boolean).join(" ");
  return h("li", {},
    badge(outcome),
    h("div", {},
      h("h3", {}, workflow, muted(` ${log}`)),
      h("p", {}, detail),
      Object.keys(values ?? {}).length > 0 && fields(values),
      run_key && link("run", { key: run_key }, "Open the run")));
}
