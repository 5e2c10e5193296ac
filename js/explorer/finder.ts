// Searching: for the best model of all within a bound, or for a sparsity of the recipe on screen.

import { actionButton, labelled, numberInput, select } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setText, show } from "../shared/dom";
import { percent, shifted } from "../shared/format";
import { metricName, metricText, prefixed } from "./costs";
import { formatMenu } from "./exporter";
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
  const { box, read } = numberInput(label);
  return { box, read, element: labelled(label, help, h("div", { class: "sw-number-box" }, box), ...after) };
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
    "A model may have any recipe and format. A sparsity is for the recipe on screen, in the format of the export.",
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
    limit.box.value = limit.box.value.replace(new RegExp(`\\s*${unit.textContent}\\s*$`), "");
    if (!limit.box.value) return view.complain("Type the limit to search for.");
    const [typed, length] = [limit.read(), minutes.read()];
    if (typeof typed === "string") return view.complain(typed);
    const value = shifted(typed, goal() === "fit" ? 6 : metric().percent ? -2 : 0);
    const kind = goal() === "fit" ? "size" : isLeast() ? "least" : "most";
    if (!isBest()) return view.click("find", { goal: kind, value, format: view.get("_format") }, { once: true });
    if (metric().percent && !(value >= 0 && value <= 1)) return view.complain("Limit must be from 0 to 100%.");
    if (typeof length === "string") return view.complain(length);
    if (length <= 0) return view.complain("Minutes must be above 0.");
    view.root.dispatchEvent(new CustomEvent(SEARCHING, { detail: goal() }));
    view.set({ _tab: "results" });
    const wish = { goal: goal(), bound: value, higherIsBetter: isLeast(), minutes: length };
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
  const format = formatMenu(view, "as");
  const form = h("div", { class: "sw-row sw-wrap sw-inset" }, ...fields, format, search, answer);

  view.onPaint(() => {
    if (form.hidden || view.dragging) return;
    const [{ higherIsBetter, percent: isShare }, found] = [metric(), view.get("_found")];
    const refusal = (each: string) => (isOffered(each as Goal) ? null : "Add examples first.");
    goals.set(
      goal(),
      Object.entries(GOALS).map(([value, text]) => ({ value, text, refusal: refusal(value) })),
    );
    const name = metricName(metric());
    const offered = higherIsBetter === null ? ["least", "most"] : [isLeast() ? "least" : "most"];
    sides.set(
      isLeast() ? "least" : "most",
      offered.map((value) => ({ value, text: `${name} at ${value}` })),
    );
    show(sides.element, goal() !== "fit");
    show(minutes.element, isBest());
    show(format, !isBest());
    setText(unit, goal() === "fit" ? "MB" : isShare ? "%" : "");
    // A second click would throw minutes of searching away.
    search.disabled = isBest() && Boolean(view.get("_progress")?.some((job) => job.lane === "find"));
    const best = isBest() && view.get("_best");
    answer.classList.toggle("sw-saved", Boolean(best));
    if (best) return setText(answer, best.join(" "));
    if (found?.format !== view.get("_format")) return setText(answer, "");
    const figure = found.metric === null ? "" : `${name} measured ${metricText(metric(), found.metric)}, `;
    setText(answer, `${percent(found.sparsity)}: ${figure}${prefixed(found.bytes, "B")}`);
  });
  const { opener } = disclosure("Find best…", "Search for the best model, or sparsity, that meets a limit.", form);
  opener.addEventListener("click", view.repaint);
  return { opener, form };
}
