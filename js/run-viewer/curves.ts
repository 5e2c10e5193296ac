// One scalar tag: a curve per run, and each run's value under the pointer or at its last step.

import { perPayload } from "../shared/binary";
import { Chart, type Series, type Span } from "../shared/chart";
import { countUpTo, ticks } from "../shared/chart-data";
import { actionButton } from "../shared/controls";
import { h, setAttributes, setText, show } from "../shared/dom";
import { count, decimal } from "../shared/format";
import { card, changes, keyed, runLine, runOf } from "./parts";
import { logTicks, outline, outlineIsEnough, smooth } from "./series";
import type { Card, CardPayload, Logged, RunView } from "./types";

const HEIGHT = 190;

/** The range of steps that all curves share. */
export interface Zoom {
  span: Span | null;
}

const logSteps = perPayload((logged: Logged) => logged.steps.subarray(countUpTo(logged.steps, 0)).map(Math.log10));
const smoothed = perPayload((logged: Logged) => ({ weight: -1, values: new Float64Array(logged.values.length) }));
const oddValues = perPayload(({ values }: Logged) => {
  let [nonfinite, notPositive] = [0, 0];
  for (let i = 0; i < values.length; i++) {
    if (!Number.isFinite(values[i])) nonfinite++;
    else if (values[i] <= 0) notPositive++;
  }
  return { nonfinite, notPositive };
});

function smoothedValues(logged: Logged, weight: number): Float64Array {
  const kept = smoothed(logged);
  if (kept.weight !== weight) smooth(logged.values, weight, kept.values);
  kept.weight = weight;
  return kept.values;
}

const valueText = (value: number) => (Number.isSafeInteger(value) ? count(value) : decimal(value, 5));

export function curves(view: RunView, { tag, lossScale }: CardPayload, zoom: Zoom): Card {
  const zoomed = (span: Span | null) => {
    zoom.span = span;
  };
  const chart = new Chart(view, { label: `Curves of ${tag}`, height: HEIGHT, zoomed });
  const axis = h("div", { class: "sw-runs-log-axis sw-muted", "aria-hidden": "true", hidden: "" });
  const legend = h("div", { class: "sw-runs-legend" });
  const note = h("div", { class: "sw-muted", hidden: "" });
  const lines = keyed<ReturnType<typeof legendLine>>(legend);
  const [newCurves, newOutlines, newZoom, newAxis] = [changes(), changes(), changes(), changes()];
  const size = view.measure(chart.element);
  let [drawn, outlines]: Series[][] = [[], []];
  let pointer: number | null = null;

  chart.element.append(axis);
  chart.element.addEventListener("pointermove", (event) => {
    const box = chart.element.querySelector(".sw-chart-area")?.getBoundingClientRect();
    const share = box && !event.buttons ? (event.clientX - box.left) / box.width : -1;
    pointer = share >= 0 && share <= 1 ? share : null;
    view.repaint();
  });
  chart.element.addEventListener("pointerleave", () => {
    pointer = null;
    view.repaint();
  });

  function legendLine({ run }: Logged) {
    const open = () => view.request("open_lab", { run, tag }, { once: true });
    const help = "Get a verdict on this run's loss scale, loss and gradient norm.";
    const opener = setAttributes(actionButton("ScalerLab", help, open, "sw-small"), {
      "aria-label": "Open in ScalerLab",
    });
    return lossScale ? runLine(run, opener) : runLine(run);
  }

  function curvesOf(logged: Logged, colour: number, weight: number, logX: boolean): [Series[], Series] {
    const x = logX ? logSteps(logged) : logged.steps;
    const curve = (y: Float64Array): Series => ({ x, y: y.subarray(y.length - x.length), colour, dashed: colour >= 8 });
    const raw: Series = { ...curve(logged.values), shape: logged.jumps ? "steps" : "line" };
    return weight ? [[{ ...raw, opacity: 0.22, width: 1 }], curve(smoothedValues(logged, weight))] : [[], raw];
  }

  // The chart knows only even steps, so it is given their logarithms, and these labels lie over its own.
  function paintLogAxis([from, to]: Span) {
    const wanted = size.width / 100;
    const steps = to - from < 1 ? ticks([10 ** from, 10 ** to], wanted, 1) : logTicks([from, to], wanted);
    const left = (step: number) => `left: ${((Math.log10(step) - from) / (to - from)) * 100}%`;
    axis.replaceChildren(h("div", {}, ...steps.map((step) => h("span", { style: left(step) }, count(step)))));
  }

  return {
    element: card(tag, chart.element, legend, note),
    close: () => chart.close(),
    paint(series, colours) {
      const powersOfTwo = series.every((logged) => logged.jumps);
      const weight = powersOfTwo ? 0 : view.get("smoothing");
      const [logX, logY] = [view.get("log_x"), view.get("log_y")];
      if (newCurves(...series, colours, weight, logX)) {
        const all = series.map((logged) => curvesOf(logged, colours.get(logged.run) ?? 0, weight, logX));
        drawn = [...all.flatMap(([faint]) => faint), ...all.map(([, strong]) => strong)];
      }
      if (newZoom(zoom.span)) chart.zoom(zoom.span);
      const y = powersOfTwo ? "log2" : logY ? "log" : "linear";
      // A pan would otherwise go through every value in every frame.
      const outlined = zoom.span !== null && outlineIsEnough(drawn, zoom.span, size.width);
      if (outlined && newOutlines(drawn, y)) outlines = drawn.map((curve) => ({ ...curve, ...outline(curve, y) }));
      chart.set(outlined ? outlines : drawn, { y });
      const [from, to] = chart.span;
      show(axis, logX);
      if (logX && newAxis(from, to, size.width)) paintLogAxis([from, to]);

      const x = pointer === null ? null : from + (to - from) * pointer;
      chart.setCursor(x);
      lines(series, runOf, legendLine).forEach((line, i) => {
        const { run, steps, values } = series[i];
        const row = x === null ? steps.length - 1 : nearest(steps, logX ? 10 ** x : x);
        const average = weight ? `, smoothed ${decimal(smoothedValues(series[i], weight)[row])}` : "";
        line.set(series[i], colours.get(run) ?? 0, `${valueText(values[row])} at ${count(steps[row])}${average}`);
        const { nonfinite } = oddValues(series[i]);
        setText(line.trouble, nonfinite ? `${count(nonfinite)} NaN or ∞` : "");
      });
      const total = (part: (logged: Logged) => number) => series.reduce((sum, logged) => sum + part(logged), 0);
      const hidden = [
        logY && total((logged) => oddValues(logged).notPositive) ? "values of 0 or less" : "",
        logX && total((logged) => countUpTo(logged.steps, 0)) ? "step 0" : "",
      ].filter(Boolean);
      show(note, hidden.length > 0);
      setText(note, `A log axis leaves out ${hidden.join(" and ")}.`);
    },
  };
}

function nearest(steps: Float64Array, step: number): number {
  const row = Math.max(countUpTo(steps, step) - 1, 0);
  return steps[row + 1] - step < step - steps[row] ? row + 1 : row;
}
