// Searching: for the best model of all within a bound, or for a sparsity of the recipe on screen.

import { actionButton, labelled, select } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setText, show } from "../shared/dom";
import { count, percent, shifted } from "../shared/format";
import { metricText } from "./costs";
import type { ExplorerView, Metric } from "./types";

/** The event on the widget's root when a search for the best model begins. Its detail is the goal. */
export const SEARCHING = "sw-searching";

const GOALS = {
  size: "the smallest model",
  speed: "the fastest model",
  sparsity: "the highest sparsity",
  fit: "a sparsity that fits a size",
};
type Goal = keyof typeof GOALS;

function numberField(label: string, help: string, ...after: HTMLElement[]) {
  const box = h("input", { type: "number", step: "any", class: "sw-number", "aria-label": label });
  return { box, element: labelled(label, help, h("div", { class: "sw-number-box" }, box), ...after) };
}

export function finder(view: ExplorerView): { opener: HTMLElement; form: HTMLElement } {
  let wanted: Goal = "size";
  let chosen: { least: boolean; metric: string } | null = null;
  const metric = (): Metric => view.get("_model").metric;
  const isOffered = (each: Goal) =>
    each === "fit" || (each === "sparsity" ? metric().measured : view.get("_model").hasData);
  const goal = () => [wanted, "sparsity" as const].find(isOffered) ?? "fit";
  const isLeast = () => metric().higherIsBetter ?? (chosen?.metric === metric().label ? chosen.least : true);
  const isBest = () => goal() === "size" || goal() === "speed";

  const goals = select(
    "Find",
    "A model may have any recipe and format. A sparsity is for the recipe on screen, and a size is its compact file's.",
    (value) => {
      wanted = value as Goal;
      view.repaint();
    },
  );
  const sides = select("with", "Whether a higher or a lower figure is the better one.", (value) => {
    chosen = { least: value === "least", metric: metric().label };
    view.repaint();
  });
  const unit = h("span");
  const limit = numberField("Limit", "The worst value that you accept.", unit);
  const minutes = numberField("Minutes", "How long the search may take. Cancel keeps the best so far.");
  minutes.box.value = "10";
  const answer = h("span", { class: "sw-muted", role: "status", "aria-label": "Answer" });

  const submit = () => {
    if (search.disabled) return;
    if (!Number.isFinite(limit.box.valueAsNumber)) return view.complain("Type the limit to search for.");
    const value = shifted(limit.box.valueAsNumber, goal() === "fit" ? 6 : metric().percent ? -2 : 0);
    const side = isLeast() ? "least" : "most";
    if (!isBest()) return view.click("find", { goal: goal() === "fit" ? "size" : side, value }, { once: true });
    if (metric().percent && !(value >= 0 && value <= 1)) return view.complain("Limit must be from 0 to 100%.");
    if (!(minutes.box.valueAsNumber > 0)) return view.complain("Minutes must be above 0.");
    view.root.dispatchEvent(new CustomEvent(SEARCHING, { detail: goal() }));
    view.set({ _tab: "results" });
    const wish = { goal: goal(), bound: value, higherIsBetter: isLeast(), minutes: minutes.box.valueAsNumber };
    view.click("best", wish, { once: true });
  };
  for (const { box } of [limit, minutes]) onKeys(box, { Enter: submit });
  const search = actionButton(
    "Search",
    "Search, measure the answer, and move the controls there.",
    submit,
    "sw-primary",
  );
  const fields = [goals, sides, limit, minutes].map((each) => each.element);
  const form = h("div", { class: "sw-row sw-wrap sw-inset" }, ...fields, search, answer);

  view.onPaint(() => {
    if (form.hidden || view.dragging) return;
    const [{ label, higherIsBetter, percent: isShare }, outcome] = [metric(), view.get("_outcome")];
    const refusal = (each: string) => (isOffered(each as Goal) ? null : "Add examples first.");
    goals.set(
      goal(),
      Object.entries(GOALS).map(([value, text]) => ({ value, text, refusal: refusal(value) })),
    );
    const name = label.toLowerCase();
    const offered = higherIsBetter === null ? ["least", "most"] : [isLeast() ? "least" : "most"];
    sides.set(
      isLeast() ? "least" : "most",
      offered.map((value) => ({ value, text: `${name} at ${value}` })),
    );
    show(sides.element, goal() !== "fit");
    show(minutes.element, isBest());
    setText(unit, goal() === "fit" ? "MB" : isShare ? "%" : "");
    // A second click would throw minutes of searching away.
    search.disabled = isBest() && Boolean(view.get("_progress")?.some((job) => job.lane === "find"));
    const best = isBest() && view.get("_best");
    answer.classList.toggle("sw-saved", Boolean(best));
    if (best) return setText(answer, best.join(" "));
    if (outcome?.kind !== "find") return setText(answer, "");
    const figure = outcome.metric === null ? "" : `${name} measured ${metricText(metric(), outcome.metric)}, `;
    setText(answer, `${percent(outcome.sparsity)}: ${figure}${count(outcome.bytes)} bytes`);
  });
  const { opener } = disclosure("Find best…", "Search for the best model, or sparsity, that meets a limit.", form);
  opener.addEventListener("click", view.repaint);
  return { opener, form };
}
