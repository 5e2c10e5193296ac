// What a person should know about the model and the recipe as a whole.

import { actionButton } from "../shared/controls";
import { h, needsKernel, setText, show } from "../shared/dom";
import { plural } from "../shared/format";
import { shareText } from "../shared/share";
import { unfinishedLine } from "../shared/status";
import { prefixed, rateText } from "./costs";
import { awaitsDistillation } from "./distilled";
import { chosenRuntime, chosenTarget, TORCH } from "./exporter";
import type { Panel, Table } from "./figures";
import { isNarrowing } from "./patterns";
import { leaveDense } from "./selection";
import type { Curve, ExplorerView, ModelFacts, Options } from "./types";

const SPARSE_FROM = 0.01;
const UNREAD_FROM = 0.01;
const SAMPLED = "Figures with ≈ come from a sample of the weights. Export always waits for the exact ones.";
const UNREPAIRED = "Without repair or fine-tuning, a narrowed model is usually poor.";

/** The speed's tile has no room to say why there is none, or that the two models ran on other devices. */
function onSpeed(view: ExplorerView, curve: Curve | null): string[] {
  const { name, untimed } = chosenRuntime(view);
  if (untimed && view.get("_model").hasData) return [untimed];
  const timing = name === TORCH ? curve?.speeds[0]?.timing : curve?.denseSpeeds[name];
  const dense = timing?.writes && name !== TORCH ? [`In ${name} the dense model writes ${rateText(timing)}.`] : [];
  return timing && !timing.isOnCpu ? [`Speed is timed ${timing.where}.`, ...dense] : dense;
}

function onDistillation(view: ExplorerView): string[] {
  if (!awaitsDistillation(view)) return [];
  const steps = plural(view.get("_options").distill, "step");
  return [`The recipe asks for ${steps} of distillation. The figures are without it until you press Distill….`];
}

function adviceOn({ score, pattern, repair, distill, precision }: Options, hasData: boolean): string[] {
  if (repair || distill || pattern === "depth") return [];
  if (isNarrowing(pattern)) return [UNREPAIRED, ...(hasData ? ["Tick Use repair, under Method."] : [])];
  if (precision === "int4") return ["Rounding to int4 costs much less after Repair."];
  return score === "obs" ? ["The obs score counts on repair to make up for what it prunes. Press Repair."] : [];
}

function onTheFile(view: ExplorerView, table: Table): string[] {
  const [{ unread, before }, notes, format] = [view.get("_storage"), view.get("_notes"), view.get("_format")];
  if (table.structure) return notes?.refused.includes(format) ? [notes.export[format] ?? ""] : [];
  if (format !== "safetensors" || unread < UNREAD_FROM * before) return [];
  return [`The file size includes ${prefixed(unread, "B")} that the checkpoint holds and the model never reads.`];
}

function sentences(model: ModelFacts, { zeros, total, leftOut }: Table, warnings: string[]): string {
  const sparse = `This model is ${shareText(zeros / total)} sparse already: that share of its selected weights is zero.`;
  return [...model.notices, zeros >= SPARSE_FROM * total ? sparse : "", leftOut ?? "", ...warnings]
    .filter(Boolean)
    .join(" ");
}

export function notices(view: ExplorerView): Panel {
  const calm = h("div", { class: "sw-row sw-muted sw-notice", role: "note", "aria-label": "Notes", hidden: "" });
  const lost = h("span", { class: "sw-grow" });
  let spare = () => {};
  const leave = actionButton("Leave it dense", "Add this layer to the recipe's exclude list.", () => spare());
  needsKernel(leave);
  const attributes = { role: "alert", "aria-label": "Outputs lost", hidden: "" };
  const warning = h("div", { class: "sw-row sw-banner sw-trouble", ...attributes }, lost, leave);

  const sampled = unfinishedLine(view, SAMPLED);

  let painted: unknown[] = [];
  return {
    element: h("div", {}, sampled.element, calm, warning),
    paint({ table, counts, curve, repaired }) {
      sampled.paint(table.isEstimate);
      // These lines take room, so they wait for the end of a drag.
      if (view.dragging) return;
      const [model, row] = [view.get("_model"), table.outputRows.find((each) => counts[each] > 0)];
      const warnings = (view.get("_options").repair && (repaired ?? curve?.repairs.at(-1))?.warnings) || [];
      const rounding = chosenTarget(view).runtime !== TORCH ? [] : (view.get("_notes")?.rounding ?? []);
      const toDo = () => [
        ...onDistillation(view),
        ...adviceOn(view.get("_options"), model.hasData),
        ...rounding,
        ...onTheFile(view, table),
        ...onSpeed(view, curve),
      ];
      const advice = view.isPage ? [] : toDo();
      const state = [model, table, row, String(warnings), String(advice)];
      if (state.every((value, index) => value === painted[index])) return;
      painted = state;
      setText(calm, sentences(model, table, [...warnings, ...advice]));
      show(calm, calm.textContent !== "");
      show(warning, row !== undefined);
      if (row === undefined) return;
      const { name } = table.layers[row];
      setText(lost, `Whole outputs of the model, such as classes, are zeroed in ${name}.`);
      show(leave, table.layers.length > 1);
      spare = () => leaveDense(view, table, name, { exclude: true });
    },
  };
}
