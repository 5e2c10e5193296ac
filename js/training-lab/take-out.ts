// How to get the chosen run's model into Python, or back to the Explorer.

import { codeLine, pythonString } from "../shared/code-line";
import { actionButton } from "../shared/controls";
import { h, setAttributes, setText, show } from "../shared/dom";
import { count } from "../shared/format";
import type { LabView, Panel } from "./types";

export function takeOut(view: LabView): Panel {
  const code = codeLine();
  setAttributes(code.element.querySelector("code") as Element, { "aria-label": "Python for the model" });
  const which = h("span");
  const how = " Here lab is this widget: below an Explorer, that is the Explorer’s training_lab.";
  let name = "";
  const add = actionButton(
    "Add to Results",
    "Measure this model beside the Explorer’s others. It can be exported from there.",
    () => view.request("hand-back", { run: name }, { once: true }),
    "sw-primary",
  );
  const note = h(
    "div",
    { class: "sw-row sw-muted", role: "note", "aria-label": "Taking the model out" },
    h("span", { class: "sw-grow" }, which, how),
    add,
  );
  const element = h("div", { class: "sw-inset sw-training-take-out", hidden: "" }, note, code.element);
  return {
    element,
    paint({ chosen }) {
      const step = chosen?.x.at(-1);
      show(element, step !== undefined);
      if (!chosen || step === undefined) return;
      // The step is left out while it moves, so that the notebook is not laid out again.
      const at = chosen.state === "running" ? "" : `, at step ${count(step)}`;
      setText(which, `This takes out the run’s latest model${at}, wherever History stands.`);
      const added = view.get("_handed_back");
      name = chosen.name;
      show(add, added !== null);
      setText(add, added?.[name] === step ? "Added to Results" : "Add to Results");
      add.disabled = chosen.state === "running";
      code.set(`trained = lab.model(${pythonString(chosen.name)})`);
    },
  };
}
