import "../shared/base.css";
import "./training-lab.css";
import type { RenderProps } from "@anywidget/types";
import { float32, perPayload } from "../shared/binary";
import { codeLine } from "../shared/code-line";
import { h } from "../shared/dom";
import { View } from "../shared/view";
import { curves } from "./curves";
import { header, headline } from "./headline";
import { maskPanel } from "./mask";
import { runTable } from "./run-table";
import { settings } from "./settings";
import { takeOut } from "./take-out";
import type { Run, Traits } from "./types";

const NO_RUNS: Run[] = [];

const decodeRuns = perPayload((runs: NonNullable<Traits["_runs"]>): Run[] =>
  runs.map((run) => ({
    ...run,
    x: float32(run.x),
    loss: float32(run.loss),
    sparsity: float32(run.sparsity),
    everActive: float32(run.everActive),
    metricX: float32(run.metricX),
    metric: float32(run.metric),
  })),
);

function render({ model, el }: RenderProps): () => void {
  const view = new View<Traits>(model, el, "Training lab");
  let cursor: number | null = null;
  const scrubbed = (step: number | null) => {
    cursor = step;
    view.repaint();
  };
  const top = [headline(), settings(view, () => scrubbed(null)), curves(view, scrubbed)];
  const sides = [runTable(view), maskPanel(view)];
  const [code, result] = [codeLine(), takeOut(view)];
  const body = h("div", { class: "sw-section sw-training-sides" }, ...sides.map((panel) => panel.element));
  view.root.append(...header(view), ...top.map((panel) => panel.element), body, result.element, code.element);

  view.onPaint(() => {
    const [task, payload] = [view.get("_task"), view.get("_runs")];
    if (!task) return;
    const runs = payload ? decodeRuns(payload) : NO_RUNS;
    const reached = Math.max(0, ...runs.map((run) => run.x.at(-1) ?? 0));
    if (cursor !== null && cursor >= reached) cursor = null;
    const moment = { task, runs, chosen: runs.find((run) => run.chosen), cursor, reached };
    for (const panel of [...top, ...sides, result]) panel.paint(moment);
    code.set(view.get("_settings")?.code ?? "");
  });
  return view.close;
}

export default { render };
