// Score, allocation, pattern and precision.

import { button, type Choice, labelled, numberBox, select } from "../shared/controls";
import { h, setAttributes, show } from "../shared/dom";
import { RETURNED } from "./curve";
import type { Panel, Table } from "./figures";
import { finder } from "./finder";
import { maxSparsity, methodKeeper, targetKeeper } from "./patterns";
import { repairControls } from "./repair";
import { changeOptions, type ExplorerView, type Options } from "./types";

const OTHER = "other…";
const AS_IS = "as is";
const PRECISIONS = [AS_IS, "fp16", "bf16", "fp8", "int8", "int4"];
const HELP: Record<string, string> = {
  magnitude: "The smallest weights go first.",
  random: "Weights go by chance: the baseline that any method should beat.",
  gradient: "The weights whose removal changes the loss least, to first order, go first.",
  wanda: "A weight's size times the size of its input.",
  obs: "The weights that the others can best make up for go first. It is meant for Repair.",
  uniform: "Every layer loses the same share.",
  global: "The lowest scores go, whichever layer they are in.",
  erk: "Large layers lose more, by their shape alone.",
  lamp: "One ranking, in which each score counts relative to the larger ones of its layer.",
  measured: "Each layer is tried alone first, and pruning goes where it hurts least.",
  unstructured: "Single weights go, anywhere.",
  "per-output": "Every output loses the same number of its weights.",
  "out-channels": "Whole outputs go, with their biases.",
  "in-channels": "Whole inputs go.",
  width: "Hidden channels are removed with all that is coupled to them, so the model is really smaller and faster.",
  depth: "Whole blocks are removed, first those that change their input least.",
  [AS_IS]: "The weights keep the number format that they came in.",
  fp16: "All floats get 16 bits, and reach to 65,504.",
  bf16: "All floats get 16 bits, with the range of float32 and less detail than fp16.",
  fp8: "The selected layers get 8-bit floats, and a scale for each output.",
  int8: "The selected layers get 8-bit integers, and a scale for each output.",
  int4: "The selected layers get 4-bit integers, and a scale for every 64 inputs. It gains much from Repair.",
};

function describe(value: string): string {
  if (maxSparsity(value) < 1)
    return `Of every ${value.split(":")[1]} neighbouring inputs, ${value.split(":")[0]} stay.`;
  return value.startsWith("block") ? "Whole rectangles of weights go." : (HELP[value.split(":")[0]] ?? "");
}

const explained = (choice: Choice): Choice => ({
  ...choice,
  text: choice.refusal && `${choice.value}: ${choice.refusal}`,
});

export function method(view: ExplorerView): Panel {
  const [targetsUnder, methodUnder] = [targetKeeper(), methodKeeper()];
  const setPattern = (pattern: string) => {
    const options = view.get("_options");
    const { sparsity, pins } = targetsUnder({ sparsity: view.get("sparsity"), pins: options.pins }, pattern);
    const suited = methodUnder(options, pattern, view.get("_model").suited);
    const repair = options.repair && pattern !== "depth";
    view.set({ _options: { ...options, ...suited, pattern, pins, repair }, sparsity });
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
    score: select("Score", "Which weights matter.", (score) => changeOptions(view, { score })),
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
  const [find, repair] = [finder(view), repairControls(view)];
  const { score, allocation, pattern } = menus;
  const controls = [score.element, seedField, allocation.element, pattern.element, customField, precision.element];
  const actions = h("span", { class: "sw-line sw-actions" }, ...repair.elements, find.opener, keep);
  show(customField, false);

  return {
    element: h("div", {}, h("div", { class: "sw-row sw-wrap sw-method" }, ...controls, actions), find.form),
    paint(figures) {
      const { table } = figures;
      repair.paint(figures);
      const options = view.get("_options");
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
      precision.set(options.precision ?? AS_IS, PRECISIONS);
      setAttributes(precision.element.lastElementChild!, { title: HELP[options.precision ?? AS_IS] });
      // Blocks are ranked together, by what they do to the examples.
      for (const menu of [score, allocation])
        menu.element.querySelector("select")!.disabled = options.pattern === "depth";
      show(seedField, options.score === "random");
      seed.set(options.seed);
    },
  };
}
