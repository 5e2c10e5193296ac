// The header, and the chosen run's figures.

import { h, isolated, setText, show } from "../shared/dom";
import { count, decimal } from "../shared/format";
import { runExport } from "../shared/run-export";
import { shareText } from "../shared/share";
import { errorBanner, progressLine } from "../shared/status";
import { tile } from "../shared/tiles";
import { figuresAt } from "./look-up";
import type { LabView, Panel, Task } from "./types";

export const orDash = (value: number, format: (value: number) => string) => (Number.isNaN(value) ? "–" : format(value));
export const metricText = (task: Task, value: number) =>
  orDash(value, task.percent ? shareText : (known) => decimal(known, 4));

export function header(view: LabView): HTMLElement[] {
  const [name, facts] = [h("b", { class: "sw-clipped" }), h("span", { class: "sw-muted sw-clipped sw-grow" })];
  const { opener, form } = runExport(view);
  view.onPaint(() => {
    const task = view.get("_task");
    if (!task) return;
    setText(name, task.name);
    setText(
      facts,
      `${count(task.parameters)} parameters · ${task.demo ? "handwritten digits" : "each run trains a copy"}`,
    );
  });
  return [h("div", { class: "sw-row" }, name, facts, progressLine(view), opener), form, errorBanner(view)];
}

export function headline(): Panel {
  const step = tile("Step", "How many times the optimizer has updated the weights.");
  const loss = tile("Loss", "The training loss, averaged because each batch is noisy.");
  const metric = tile("Metric", "");
  const sparsity = tile("Achieved sparsity", "The share of the selected weights that is pruned at this step.");
  const ever = tile("Ever active", "The share of the selected weights that has been in use at some step of this run.");
  const tiles = h("div", { class: "sw-tiles" }, ...[step, loss, metric, sparsity, ever].map((each) => each.element));
  return {
    element: h("div", { class: "sw-section" }, isolated("sw-training-tiles", tiles)),
    paint({ task, chosen, cursor }) {
      const now = figuresAt(chosen, cursor);
      step.set(orDash(now.step, count), chosen ? `of ${count(chosen.steps)} · ${chosen.name}` : "not started");
      loss.set(orDash(now.loss, decimal), `mean of the last ${task.lossWindow} steps`);
      show(metric.element, task.metric !== null);
      metric.rename(task.metric ?? "Metric", "What the evaluate function last returned. It is not trained on.");
      metric.set(metricText(task, now.metric), Number.isNaN(now.metricStep) ? "" : `at step ${count(now.metricStep)}`);
      sparsity.set(orDash(now.sparsity, shareText), "of the selected weights");
      ever.set(orDash(now.everActive, shareText), "at some step so far");
    },
  };
}
