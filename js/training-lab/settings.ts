// The settings of a run, and the buttons that drive it.

import { actionButton, button, labelled, numberBox, percentBox, select } from "../shared/controls";
import { h, setAttributes, setText, show } from "../shared/dom";
import { count } from "../shared/format";
import type { LabView, Panel } from "./types";

export function settings(view: LabView, follow: () => void): Panel {
  const complain = (text: string) => view.complain(text);
  const wholeBox = (label: string, trait: "steps" | "seed", least: number, most: () => number) =>
    numberBox({
      label,
      refuse: (value) =>
        Number.isInteger(value) && value >= least && value <= most()
          ? null
          : `${label} must be a whole number from ${least} to ${count(most())}, not ${value}.`,
      entered: (value) => view.set({ [trait]: value }),
      complain,
    });
  const method = select("Method", "How the mask is made, and whether it changes in training.", (name) =>
    view.set({ method: name }),
  );
  const sparsity = percentBox({ label: "Sparsity", entered: (value) => view.set({ sparsity: value }), complain });
  const steps = wholeBox("Steps", "steps", 1, () => view.get("_task")?.maxSteps ?? 1);
  const seed = wholeBox("Seed", "seed", 0, () => Number.MAX_SAFE_INTEGER);
  const rate = numberBox({
    label: "Learning rate",
    refuse: (value) => (value > 0 ? null : `The learning rate must be above 0, not ${value}.`),
    entered: (value) => view.set({ learning_rate: value }),
    complain,
  });

  view.onScreen = () =>
    Object.fromEntries(
      (["method", "sparsity", "seed", "steps", "learning_rate"] as const).map((name) => [name, view.get(name)]),
    );
  let busy = false;
  const act = (type: string) => {
    if (type !== "pause") follow();
    view.click(type);
  };
  const start = actionButton("Start", "", () => act(busy ? "pause" : "start"), "sw-primary sw-training-start");
  const step = button("Step", "Train on one more batch.", () => act("step"));
  const reset = actionButton("Reset", "Discard this run. The others stay.", () => act("reset"));
  const compare = actionButton("Compare all", "Run every method with these settings, in turn.", () => act("compare"));
  const about = h("div", { class: "sw-muted sw-training-about" });
  const notes = h("div", { class: "sw-trouble sw-training-notes", hidden: "" });
  const fields = [
    method.element,
    labelled("Sparsity", "The share of the selected weights that is pruned in the end.", sparsity.element, "%"),
    labelled("Steps", "The length of the run, in batches.", steps.element),
    labelled("Learning rate", "The size of the updates. It falls to 0 over the last quarter.", rate.element),
    labelled("Seed", "Decides the random masks and the order of the batches.", seed.element),
  ];
  return {
    element: h(
      "div",
      { class: "sw-section sw-training-settings" },
      h("div", { class: "sw-line sw-wrap" }, ...fields),
      h(
        "div",
        { class: "sw-line sw-wrap" },
        h("div", { class: "sw-training-buttons" }, start, step, reset, compare),
        about,
      ),
      notes,
    ),
    paint({ task, chosen }) {
      method.set(
        view.get("method"),
        Object.entries(task.methods).map(([value, text]) => ({ value, text })),
      );
      sparsity.set(view.get("sparsity"));
      steps.set(view.get("steps"));
      rate.set(view.get("learning_rate"));
      seed.set(view.get("seed"));
      const state = chosen?.state;
      busy = state === "running" || state === "waiting";
      const over = state === "done" || state === "stopped";
      setText(start, busy ? "Pause" : state === "paused" ? "Resume" : "Start");
      const help = over ? "This run is over. Change a setting, or reset it." : "Train with these settings.";
      setAttributes(start, { title: busy ? "Stop after this step." : help });
      start.toggleAttribute("disabled", over);
      step.toggleAttribute("disabled", over);
      reset.toggleAttribute("disabled", !chosen);
      setText(about, view.get("_settings")?.about ?? "");
      // The banner above may be saying the same.
      const text = (chosen?.notes ?? []).filter((note) => note !== view.get("_error")?.text).join(" ");
      show(notes, text !== "");
      setText(notes, text);
    },
  };
}
