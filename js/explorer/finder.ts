// Searching for a sparsity by a bound on the metric, or by a size.

import { actionButton, labelled, select } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setText } from "../shared/dom";
import { count, percent, shifted } from "../shared/format";
import { metricText } from "./costs";
import type { ExplorerView } from "./types";

export function finder(view: ExplorerView): { opener: HTMLElement; form: HTMLElement } {
  let chosen: { goal: string; metric: string } | null = null;
  const goal = () => {
    const { measured, label, higherIsBetter } = view.get("_model").metric;
    if (!measured) return "size";
    return chosen?.metric === label ? chosen.goal : higherIsBetter === false ? "most" : "least";
  };
  const goals = select("Find", "What the sparsity has to achieve.", (value) => {
    chosen = { goal: value, metric: view.get("_model").metric.label };
    view.repaint();
  });
  const box = h("input", { type: "number", step: "any", class: "sw-number", "aria-label": "Limit" });
  const unit = h("span");
  const answer = h("span", { class: "sw-muted", role: "status", "aria-label": "Answer" });
  const submit = () => {
    if (!Number.isFinite(box.valueAsNumber)) return view.complain("Type the limit to search for.");
    const places = goal() === "size" ? 6 : view.get("_model").metric.percent ? -2 : 0;
    view.click("find", { goal: goal(), value: shifted(box.valueAsNumber, places) }, { once: true });
  };
  onKeys(box, { Enter: submit });
  const limit = labelled("Limit", "The worst value that you accept.", h("div", { class: "sw-number-box" }, box), unit);
  const search = actionButton("Search", "Search, measure the answer, and move the slider there.", submit, "sw-primary");
  const form = h("div", { class: "sw-row sw-wrap sw-inset" }, goals.element, limit, search, answer);

  view.onPaint(() => {
    const [metric, outcome] = [view.get("_model")?.metric, view.get("_outcome")];
    if (form.hidden || !metric) return;
    const refusal = metric.measured ? null : "Add examples to have a metric to search by.";
    const name = metric.measured ? metric.label.toLowerCase() : "a metric (needs examples)";
    goals.set(goal(), [
      { value: "least", text: `the highest sparsity with ${name} at least`, refusal },
      { value: "most", text: `the highest sparsity with ${name} at most`, refusal },
      { value: "size", text: "the lowest sparsity whose compact file fits" },
    ]);
    setText(unit, goal() === "size" ? "MB" : metric.percent ? "%" : "");
    if (outcome?.kind !== "find") return setText(answer, "");
    const measured = outcome.metric === null ? "" : `${name} measured ${metricText(metric, outcome.metric)}, `;
    setText(answer, `${percent(outcome.sparsity)}: ${measured}${count(outcome.bytes)} bytes`);
  });
  const { opener } = disclosure("Find…", "Search for the sparsity that meets a limit.", form);
  opener.addEventListener("click", view.repaint);
  return { opener, form };
}
