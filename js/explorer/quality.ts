// The metric's tile, and the line under the figures that sets the model beside the dense one.

import { h, isolated, setAttributes, setText, show } from "../shared/dom";
import { tile } from "../shared/tiles";
import { changeText, errorText, metricText, valueAt } from "./costs";
import { repairedPoints } from "./curve";
import { chosenTarget, isExportApart, placeOfExport, TORCH } from "./exporter";
import { type Figures, resultOf } from "./figures";
import type { ExplorerView, Metric, Points, Result } from "./types";

/** `which` follows the metric's name, and says what model the figure is of. */
interface Reading {
  which: string;
  result?: Result;
  /** Where to look for a figure if that very model has not been measured. */
  points?: Points;
}

function reading(view: ExplorerView, figures: Figures): Reading {
  const [{ repair, precision, pattern }, { label }] = [view.get("_options"), chosenTarget(view)];
  const [{ curve, table }, isApart] = [figures, isExportApart(view)];
  const measured = (where: Parameters<typeof resultOf>[2]) => resultOf(view.get("_results"), figures, where);
  const exported = measured({ repair, precision, runtime: isApart ? placeOfExport(view) : TORCH });
  const file = [isApart && label, table.structure && precision].filter(Boolean).join(" ");
  if (figures.distill) {
    if (exported || !table.structure) return { which: `, distilled${file && `, in ${file}`}`, result: exported };
    const result = measured({ repair, precision: null, runtime: TORCH });
    return { which: `, distilled${file && ", in floats"}`, result };
  }
  if (table.structure) {
    const state = repair || pattern === "depth" ? "" : ", unrepaired";
    if (file && exported) return { which: ` in ${file}${state}`, result: exported };
    const result = measured({ repair, precision: null, runtime: TORCH });
    return { which: (file ? " in floats" : "") + state, result, points: curve?.points };
  }
  if (isApart) return { which: ` in ${label}`, result: exported };
  const points = curve ? repairedPoints(curve) : [];
  if (repair && (exported || valueAt(points, figures.requested)))
    return { which: ", repaired", result: exported, points };
  const result = measured({ repair: false, precision, runtime: TORCH });
  return { which: repair ? ", unrepaired" : "", result, points: curve?.points };
}

const withError = (metric: Metric, { metric: value, error }: Result) =>
  metricText(metric, value ?? Number.NaN) + (error === null ? "" : ` ± ${errorText(metric, error)}`);

export function quality(view: ExplorerView) {
  const figure = tile("Quality", "");
  const against = h("div", { class: "sw-muted", role: "note", "aria-label": "Beside the dense model" });
  const line = isolated("sw-against", against);

  function paint(figures: Figures): void {
    const [{ metric, examples }, { curve }] = [view.get("_model"), figures];
    show(figure.element, metric.measured);
    show(line, metric.measured && examples.name !== null);
    if (!metric.measured) return;
    const { which, result, points } = reading(view, figures);
    const paired = " The ± is one standard error of the change from the dense model, on the same examples.";
    figure.rename(metric.label + which, metric.help + (examples.name ? paired : ""));

    const start = curve && valueAt(curve.points, 0);
    const dense = curve?.dense ?? view.get("_results")?.rows.find((each) => each.isDense)?.metric ?? null;
    const atStart = start ? `${metricText(metric, start.value)} at 0%` : metric.note;
    const beside = dense === null ? atStart : `dense: ${metricText(metric, dense)}`;
    // The curve has the pins at their targets, so it says nothing of a step at which they have not reached them.
    const near = points && !figures.rampingPins ? valueAt(points, figures.requested) : null;
    if (result) {
      const change = result.isDense ? "" : changeText(metric, result);
      figure.set(metricText(metric, result.metric ?? Number.NaN), change ? `${change} from dense` : beside);
    } else if (near) figure.set((near.measured ? "" : "≈ ") + metricText(metric, near.value), beside);
    else if (view.isPage) figure.set("–", "not measured here");
    else figure.set("…", curve?.paused ? "not measured" : "measuring");

    const own = result && !result.isDense ? [`now: ${withError(metric, result)}`, ...result.answers] : [];
    const before = figures.distill ? reading(view, { ...figures, distill: 0 }) : null;
    if (before?.result && own.length) {
      const where = / in .*/.exec(before.which)?.[0] ?? "";
      own.splice(1, 0, `undistilled${where}: ${metricText(metric, before.result.metric ?? Number.NaN)}`);
    }
    const text = dense === null ? "" : [`Dense: ${metricText(metric, dense)}`, ...own].join(" · ");
    setText(setAttributes(against, { title: text }), text);
  }

  return { tile: figure.element, line, paint };
}
