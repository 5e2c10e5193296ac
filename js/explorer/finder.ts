// Searching: for the best model of all within a bound, or for a sparsity of the recipe on screen.

import { actionButton, labelled, numberInput, select } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setText, show } from "../shared/dom";
import { percent, shifted } from "../shared/format";
import { metricName, metricText, prefixed } from "./costs";
import { formatMenu } from "./exporter";
import { isNarrowing } from "./patterns";
import { type ExplorerView, isRunning, type Metric } from "./types";

/** The event on the widget's root when a search for the best model begins. Its detail is the goal. */
export const SEARCHING = "sw-searching";

const GOALS = {
  size: "the smallest model",
  speed: "the fastest model",
  sparsity: "the highest sparsity",
  fit: "a sparsity that fits a size",
};
type Goal = keyof typeof GOALS;

const LIMITS = {
  falls: { words: "lower by at most", higher: true, isRelative: true },
  rises: { words: "higher by at most", higher: false, isRelative: true },
  least: { words: "at least", higher: true, isRelative: false },
  most: { words: "at most", higher: false, isRelative: false },
};
type Limit = keyof typeof LIMITS;

const WITHIN = "How much worse than the dense model it may be, as a share of that model's figure.";
const [PERCENTS, USUAL_PERCENT, OTHER] = [["0.5", "1", "2", "5", "10"], "1", "other…"];

function numberField(label: string, help: string, ...after: HTMLElement[]) {
  const { box, read } = numberInput(label);
  return { box, read, element: labelled(label, help, h("div", { class: "sw-number-box" }, box), ...after) };
}

/** `quick` is all that a narrowed model needs: its goal is known, and so is the side on which its metric is better. */
export function finder(view: ExplorerView): { quick: HTMLElement; opener: HTMLElement; form: HTMLElement } {
  let wanted: Goal | null = null;
  let chosen: { limit: Limit; metric: string } | null = null;
  const metric = (): Metric => view.get("_model").metric;
  const isOffered = (each: Goal) =>
    each === "fit" || (each === "sparsity" ? metric().measured : view.get("_model").hasData);
  const isNarrowed = () => isNarrowing(view.get("_options").pattern);
  const onScreen = (): Goal => (isNarrowed() && view.get("_goal") === "faster" ? "speed" : "size");
  const goal = () => [wanted ?? onScreen(), "sparsity" as const].find(isOffered) ?? "fit";
  const isBest = () => goal() === "size" || goal() === "speed";
  const limits = () =>
    (Object.keys(LIMITS) as Limit[]).filter((each) => [null, LIMITS[each].higher].includes(metric().higherIsBetter));
  const kind = () => (chosen?.metric === metric().label ? chosen.limit : limits()[0]);
  const isRelative = () => goal() !== "fit" && LIMITS[kind()].isRelative;

  const goals = select(
    "Find",
    "A model may have any recipe and format. A sparsity is for the recipe on screen, in the format of the export.",
    (value) => {
      wanted = value as Goal;
      view.repaint();
    },
  );
  const sides = select("with", `${WITHIN} The other kind of limit is a figure of its own.`, (value) => {
    chosen = { limit: value as Limit, metric: metric().label };
    view.repaint();
  });
  const unit = h("span");
  const limit = numberField("Limit", "The worst that you accept.", unit);
  const minutes = numberField("Minutes", "How long the search may take. Cancel keeps the best so far.");
  minutes.box.value = "3";
  const answer = h("span", { class: "sw-muted", role: "status", "aria-label": "Answer" });

  const findBest = (aim: Goal, bound: { bound: number } | { within: number }, higherIsBetter: boolean) => {
    const length = minutes.read();
    if (typeof length === "string") return view.complain(length);
    if (length <= 0) return view.complain("Minutes must be above 0.");
    view.root.dispatchEvent(new CustomEvent(SEARCHING, { detail: aim }));
    view.set({ _tab: "results" });
    const wish = { goal: aim, bound: null, within: null, ...bound, higherIsBetter, minutes: length };
    view.click("best", wish, { once: true });
  };

  const submit = () => {
    if (search.disabled) return;
    limit.box.value = limit.box.value.replace(/\s*(%|MB)\s*$/, "");
    if (!limit.box.value) return view.complain("Type the limit to search for.");
    const [typed, { higher }] = [limit.read(), LIMITS[kind()]];
    if (typeof typed === "string") return view.complain(typed);
    const isShare = goal() !== "fit" && (isRelative() || metric().percent);
    const value = shifted(typed, goal() === "fit" ? 6 : isShare ? -2 : 0);
    if (isShare && (isBest() || isRelative()) && !(value >= 0 && value <= 1))
      return view.complain("Limit must be from 0 to 100%.");
    if (isBest()) return findBest(goal(), isRelative() ? { within: value } : { bound: value }, higher);
    const wish = { goal: goal() === "fit" ? "size" : higher ? "least" : "most", value, isRelative: isRelative() };
    view.click("find", { ...wish, format: view.get("_format") }, { once: true });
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
  const { opener, close, toggle } = disclosure(
    "Find best…",
    "Search for the best model, or sparsity, that meets a limit.",
    form,
  );
  opener.addEventListener("click", view.repaint);

  let share = USUAL_PERCENT;
  const shares = select("Keep within", `${WITHIN} “${OTHER}” has more kinds of search, and the minutes.`, (value) => {
    if (value === OTHER) toggle(shares.element.querySelector("select")!);
    else {
      share = value;
      close();
    }
    view.repaint();
  });
  const findNow = actionButton("Find best", "", () =>
    findBest(onScreen(), { within: shifted(Number(share), -2) }, Boolean(metric().higherIsBetter)),
  );
  const quick = h("span", { class: "sw-line sw-quick", hidden: "" }, shares.element, findNow);
  onKeys(form, { Escape: view.repaint });

  let typedAs = "";
  view.onPaint(() => {
    if (view.dragging) return;
    const [{ higherIsBetter, percent: isShare }, found, name] = [metric(), view.get("_found"), metricName(metric())];
    const isQuick = isNarrowed() && higherIsBetter !== null && view.get("_model").hasData;
    show(quick, isQuick);
    show(opener, !isQuick);
    setText(shares.element.firstElementChild!, `Keep ${name} within`);
    shares.set(form.hidden ? share : OTHER, [...PERCENTS.map((value) => ({ value, text: `${value}%` })), OTHER]);
    show(findNow, Boolean(form.hidden));
    findNow.title = `Search for ${GOALS[onScreen()]}, for up to ${minutes.box.value} minutes.`;
    // A second click would throw minutes of searching away.
    findNow.disabled = isRunning(view, "find");
    if (form.hidden) return;
    search.disabled = isBest() && findNow.disabled;
    const refusal = (each: string) => (isOffered(each as Goal) ? null : "Add examples first.");
    goals.set(
      goal(),
      Object.entries(GOALS).map(([value, text]) => ({ value, text, refusal: refusal(value) })),
    );
    const words = (each: Limit) => (higherIsBetter !== null && LIMITS[each].isRelative ? "within" : LIMITS[each].words);
    sides.set(
      kind(),
      limits().map((value) => ({ value, text: `${name} ${words(value)}` })),
    );
    show(sides.element, goal() !== "fit");
    show(minutes.element, isBest());
    show(format, !isBest());
    setText(unit, goal() === "fit" ? "MB" : isRelative() ? "% of dense" : isShare ? "%" : "");
    // A number that was typed as one kind of limit means nothing as another.
    if (typedAs !== unit.textContent) limit.box.value = isRelative() ? USUAL_PERCENT : "";
    typedAs = unit.textContent ?? "";
    if (isBest() || found?.format !== view.get("_format")) return setText(answer, "");
    const figure = found.metric === null ? "" : `${name} measured ${metricText(metric(), found.metric)}, `;
    setText(answer, `${percent(found.sparsity)}: ${figure}${prefixed(found.bytes, "B")}`);
  });
  return { quick, opener, form };
}
