// How to get the chosen run's model into Python.

import { codeLine, pythonString } from "../shared/code-line";
import { h, setAttributes, setText, show } from "../shared/dom";
import { count } from "../shared/format";
import type { Panel } from "./types";

export function takeOut(): Panel {
  const code = codeLine();
  setAttributes(code.element.querySelector("code") as Element, { "aria-label": "Python for the model" });
  const which = h("span");
  const how = " Here lab is this widget: below an Explorer, that is the Explorer’s training_lab.";
  const note = h(
    "div",
    { class: "sw-row sw-muted", role: "note", "aria-label": "Taking the model out" },
    h("span", {}, which, how),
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
      code.set(`trained = lab.model(${pythonString(chosen.name)})`);
    },
  };
}
