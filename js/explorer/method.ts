// Score, allocation, pattern and precision.

import { button, type Choice, labelled, numberBox, select } from "../shared/controls";
import { h, needsKernel, setAttributes, show } from "../shared/dom";
import { RETURNED } from "./curve";
import { distillControls } from "./distill";
import type { Panel, Table } from "./figures";
import { finder } from "./finder";
import { withoutEmbeddings } from "./goal";
import { AS_IS, describe, HELP, PRECISIONS } from "./method-help";
import { isNarrowing, methodKeeper, repairUnder, targetKeeper } from "./patterns";
import { repairControls } from "./repair";
import { searchStatus } from "./search";
import { changeOptions, type ExplorerView, type Options } from "./types";

const OTHER = "other…";

const explained = (choice: Choice): Choice => ({
  ...choice,
  text: choice.refusal && `${choice.value}: ${choice.refusal}`,
});

/** For a narrowed model the menus move to `drawer`, which is under Method. */
export function method(view: ExplorerView, drawer: HTMLElement): Panel {
  const [targetsUnder, methodUnder] = [targetKeeper(), methodKeeper()];
  const setPattern = (pattern: string) => {
    const options = view.get("_options");
    const { sparsity, pins } = targetsUnder({ sparsity: view.get("sparsity"), pins: options.pins }, pattern);
    const suited = methodUnder(options, pattern, view.get("_model").suited);
    const repair = view.get("_model").hasData && repairUnder(options, { ...suited, pattern });
    const include = isNarrowing(options.pattern) && !isNarrowing(pattern) ? withoutEmbeddings(view) : options.include;
    view.set({ _options: { ...options, ...suited, pattern, pins, repair, include }, sparsity });
  };
  let typing = false;
  let painted: [Table | null, Options | null] = [null, null];
  const custom = h("input", { type: "text", class: "sw-custom", placeholder: "block:8x2", spellcheck: "false" });
  const customField = labelled(
    "Other pattern",
    "N:M, block:RxC, or channels in groups, as in out-channels:8 or width:16.",
    custom,
  );
  const typed = () => custom.value.replaceAll(" ", "");
  custom.addEventListener("change", () => {
    view.dismiss();
    if (typed()) setPattern(typed());
  });
  const stopTyping = () => {
    [typing, painted] = [false, [null, null]];
    show(customField, false);
    view.repaint();
  };
  view.root.addEventListener(RETURNED, stopTyping);
  const menus = {
    score: select("Score", "Which weights matter.", (score) => {
      const options = view.get("_options");
      changeOptions(view, { score, repair: repairUnder(options, { score, pattern: options.pattern }) });
    }),
    allocation: select("Allocation", "How much each layer loses.", (allocation) => changeOptions(view, { allocation })),
    pattern: select("Pattern", "The shape of what is removed.", (value) => {
      typing = value === OTHER;
      show(customField, typing);
      if (typing) custom.focus();
      else setPattern(value);
    }),
  };
  const precision = select("Precision", "The number format that the weights are rounded to.", (value) =>
    changeOptions(view, { precision: value === AS_IS ? null : value }),
  );
  const seed = numberBox({
    label: "Seed",
    refuse: (value) => (Number.isSafeInteger(value) && value >= 0 ? null : "Seed must be a whole number, 0 or more."),
    entered: (value) => changeOptions(view, { seed: value }),
    complain: (text) => view.complain(text),
  });
  const seedField = labelled("Seed", "The same seed gives the same random mask.", seed.element);
  const keep = button("Keep", "Leave this recipe's curve on the chart, for comparison.", () => view.click("keep"));
  const [find, search, repair, distill] = [
    finder(view),
    searchStatus(view),
    repairControls(view),
    distillControls(view),
  ];
  const { score, allocation, pattern } = menus;
  const controls = [score.element, seedField, allocation.element, pattern.element, customField];
  const held = h("span", { class: "sw-menus" }, ...controls, precision.element, repair.use);
  const actions = h(
    "span",
    { class: "sw-line sw-actions" },
    distill.use,
    repair.start,
    distill.opener,
    find.opener,
    keep,
  );
  const row = h("div", { class: "sw-row sw-wrap sw-method" }, held, find.quick, actions);
  show(customField, false);
  needsKernel(row);

  return {
    element: h("div", {}, row, find.form, search.element, distill.form),
    paint(figures, due) {
      const [{ table }, options] = [figures, view.get("_options")];
      repair.paint(figures);
      search.paint(figures, due);
      distill.paint(figures);
      const isNarrowed = isNarrowing(options.pattern);
      if (held.parentElement !== (isNarrowed ? drawer : row)) (isNarrowed ? drawer : row).prepend(held);
      row.classList.toggle("sw-only-actions", isNarrowed);
      show(precision.element, !isNarrowed);
      if (painted[0] === table && painted[1] === options) return;
      // Another pattern than the typed one has come from Python, or with a recipe.
      if (typing && options.pattern !== painted[1]?.pattern && options.pattern !== typed() && !custom.matches(":focus"))
        stopTyping();
      painted = [table, options];
      for (const name of ["score", "allocation", "pattern"] as const) {
        // The table's menu lacks a typed pattern until the kernel has answered.
        const unlisted = table.choices[name].some(({ value }) => value === options[name]) ? [] : [options[name]];
        const choices = [...table.choices[name].map(explained), ...unlisted, ...(name === "pattern" ? [OTHER] : [])];
        menus[name].set(name === "pattern" && typing ? OTHER : options[name], choices);
        setAttributes(menus[name].element.lastElementChild!, { title: describe(options[name]) });
      }
      precision.set(options.precision ?? AS_IS, [...new Set([...PRECISIONS, options.precision ?? AS_IS])]);
      setAttributes(precision.element.lastElementChild!, { title: HELP[options.precision ?? AS_IS] });
      // Blocks are ranked together, by what they do to the examples.
      for (const menu of [score, allocation])
        menu.element.querySelector("select")!.disabled = options.pattern === "depth";
      show(seedField, options.score === "random");
      seed.set(options.seed);
    },
  };
}
