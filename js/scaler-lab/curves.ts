// The loss and the gradient norm of a recorded run, under its scale.

import { perPayload } from "../shared/binary";
import { Chart, type Series, type Span } from "../shared/chart";
import { countUpTo } from "../shared/chart-data";
import { h, show } from "../shared/dom";
import { go, rowAt } from "./run";
import type { Curve, CurveName, LabView, Run } from "./types";

export const CURVES: Record<CurveName, string> = { loss: "Loss", grad_norm: "Gradient norm" };
// A linear axis would flatten a curve whose values differ by more than this factor.
const WIDE_RANGE = 50;

/** The last value that was logged by that step. */
export function latest(curve: Curve | undefined, step: number): number | undefined {
  return curve?.y[countUpTo(curve.x, step) - 1];
}

/** A value that is not finite gets a cross, at the height of the last that was. */
export const drawn = perPayload(({ x, y }: Curve) => {
  const broken = { x: [] as number[], y: [] as number[] };
  let [low, high, height] = [Infinity, -Infinity, y.find(Number.isFinite) ?? 1];
  y.forEach((value, i) => {
    if (Number.isFinite(value)) [low, high, height] = [Math.min(low, value), Math.max(high, value), value];
    else {
      broken.x.push(x[i]);
      broken.y.push(height);
    }
  });
  return { broken, axis: low > 0 && high > low * WIDE_RANGE ? ("log" as const) : ("linear" as const) };
});

export function curve(view: LabView, name: CurveName, zoomed: (span: Span | null) => void) {
  const label = CURVES[name];
  const chart = new Chart(view, {
    label: `${label} over time`,
    height: 110,
    fadeAhead: true,
    scrubbed: (x) => go(view, (_, run) => rowAt(run, x - (run.scaled ? 0.5 : 0))),
    zoomed,
  });
  const element = h("div", {}, h("div", { class: "sw-muted" }, label), chart.element);
  const seriesOf = perPayload((points: Curve): Series[] => [
    { ...points, label: label.toLowerCase(), colour: name === "loss" ? 0 : "negative", width: 1.5 },
    { ...drawn(points).broken, shape: "crosses", colour: "trouble", width: 1.25 },
  ]);
  return {
    element,
    chart,
    paint(run: Run, cursor: number, span: Span) {
      const points = run.curves[name];
      show(element, Boolean(points?.x.length));
      if (!points) return;
      chart.set(seriesOf(points), { x: span, y: drawn(points).axis });
      chart.setCursor(cursor);
    },
  };
}
