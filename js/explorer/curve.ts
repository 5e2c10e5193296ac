// The metric over sparsity, above the slider and on its scale, with the curves that were kept for comparison.

import { perPayload } from "../shared/binary";
import { actionButton, button } from "../shared/controls";
import { h, needsKernel, setAttributes, setText, show, svg } from "../shared/dom";
import { percent, plural } from "../shared/format";
import { metricName, metricText } from "./costs";
import { chosenTarget, TORCH } from "./exporter";
import type { Figures } from "./figures";
import type { Curve, DistilledPoint, ExplorerView, KeptCurve, Points } from "./types";

const [TOP, BOTTOM] = [7, 71];
const LOG_FROM_RATIO = 100;
/** The event on the widget's root when a kept curve is chosen. */
export const RETURNED = "sw-returned";

/** The first colour is the present curve's. */
const colourOf = (kept: KeptCurve) => `var(--sw-series-${1 + kept.colour})`;

/** The range of the values, and the height of each. A metric such as perplexity that explodes gets a log scale. */
export function heights(values: number[]) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const log = low >= 1 && high > LOG_FROM_RATIO * low;
  const scale = log ? Math.log : (value: number) => value;
  const share = (value: number) => (low === high ? 1 : (scale(value) - scale(low)) / (scale(high) - scale(low)));
  return { low, high, log, y: (value: number) => BOTTOM - share(value) * (BOTTOM - TOP) };
}

/** Those of a masked model, whose line is without repair, by rising sparsity. */
export const repairedPoints = perPayload((curve: Curve): Points => {
  const pins = String(curve.pins.map(([, pin]) => pin));
  return curve.repairs
    .flatMap(
      ({ levels: [at, ...rest], value }): Points => (value !== null && String(rest) === pins ? [[at, value]] : []),
    )
    .sort(([a], [b]) => a - b);
});

export function curveChart(view: ExplorerView) {
  const plot = svg("g");
  // Part of the drawing: a box that moves would have the browser sort the whole page into layers again.
  const cursor = svg("line", { class: "sw-curve-cursor", y2: "104%" });
  const drawing = svg("svg", { role: "img", "aria-label": "Quality over sparsity" }, plot, cursor);
  const resume = button("Measure", "Go on measuring the curve.", () => view.send("resume"), "sw-small sw-resume");
  needsKernel(resume);
  const keyLines = [h("div"), h("div"), h("div", { class: "sw-muted" })];
  const key = h("div", { class: "sw-key" }, ...keyLines);
  const area = h("div", { class: "sw-curve-area" }, drawing, resume, key);
  const size = view.measure(area);
  const [high, low, name] = [h("span"), h("span"), h("span")];
  const legend = h("div", { class: "sw-line sw-wrap sw-legend", role: "group", "aria-label": "Kept for comparison" });

  type Height = (value: number) => number;
  const spotsOf = (points: Points, y: Height) =>
    points.flatMap(([at, value]) => (value === null ? [] : [[at * size.width, y(value)]]));
  const pathOf = (points: Points, y: Height) =>
    spotsOf(points, y)
      .map((spot, at) => `${at ? "L" : "M"}${spot.map((each) => each.toFixed(1))}`)
      .join("");

  function line(points: Points, y: Height, colour: string, current: boolean): SVGElement {
    const [spots, path] = [spotsOf(points, y), pathOf(points, y)];
    const group = svg("g", { style: `color: ${colour}`, class: current ? "sw-current" : "" });
    if (current && path) group.append(svg("path", { class: "sw-area", d: `${path}V${BOTTOM}H${spots[0][0]}Z` }));
    group.append(svg("path", { class: "sw-between", d: path }));
    if (view.get("_model").metric.measured)
      group.append(...spots.map(([cx, cy]) => svg("circle", { cx, cy, r: current ? 2.75 : 2 })));
    return group;
  }

  function entry(kept: KeptCurve): HTMLElement {
    const goBack = () => {
      view.root.dispatchEvent(new Event(RETURNED));
      view.request("return", { id: kept.id });
    };
    const back = button(kept.label, "Return to this recipe.", goBack, "sw-small");
    back.prepend(h("span", { class: "sw-swatch", style: `background: ${colourOf(kept)}` }));
    const forget = actionButton(
      "×",
      "Take this curve off the chart.",
      () => view.send("forget", { id: kept.id }),
      "sw-small",
    );
    forget.setAttribute("aria-label", `Remove ${kept.label}`);
    needsKernel(forget);
    back.inert = view.isPage;
    return h("span", { class: "sw-chip" }, back, forget);
  }

  function diamond({ sparsity, steps, repair, value }: DistilledPoint, y: Height): SVGElement[] {
    if (value === null) return [];
    const figure = metricText(view.get("_model").metric, value);
    const title = svg("title", {}, `Distilled for ${plural(steps, "step")} at ${percent(sparsity)}: ${figure}`);
    const transform = `translate(${sparsity * size.width},${y(value)})`;
    const mark = svg("path", { class: "sw-distilled", d: "M0,-6.5 6.5,0 0,6.5 -6.5,0Z", transform }, title);
    mark.addEventListener("click", () =>
      view.set({ sparsity, step: null, _options: { ...view.get("_options"), repair, distill: steps } }),
    );
    return [mark];
  }

  let drawn: unknown[] = [];
  let listed = "";
  return {
    axis: h("div", { class: "sw-curve-axis sw-muted" }, high, name, low),
    area: h("div", { class: "sw-live" }, area),
    legend,
    paint({ curve, requested, table }: Figures) {
      const x = Math.round(requested * size.width) + 0.5;
      setAttributes(cursor, { x1: x, x2: x });
      const [kept, { metric }] = [view.get("_kept") ?? [], view.get("_model")];
      const isApart = Boolean(view.get("_options").precision) || chosenTarget(view).runtime !== TORCH;
      const state = [curve, view.get("_kept"), size.width, isApart];
      if (state.every((value, index) => value === drawn[index])) return;
      drawn = state;
      const all = [curve?.points ?? [], ...kept.map((each) => each.points)];
      const dense = curve?.dense ?? null;
      const repaired = curve && !table.structure ? repairedPoints(curve) : [];
      const distilled = curve?.distilled ?? [];
      const marked = [
        ...[...all.flat(), ...repaired].map(([, value]) => value),
        ...distilled.map((each) => each.value),
      ];
      const values = [...marked, dense].flatMap((value) => value ?? []);
      const scale = heights(values);
      const others = kept.map((each) => line(each.points, scale.y, colourOf(each), false));
      const [current] = all;
      plot.replaceChildren(line(current, scale.y, "var(--sw-accent)", true), ...others);
      if (dense !== null) plot.prepend(svg("path", { class: "sw-dense", d: `M0,${scale.y(dense)}H${size.width}` }));
      if (repaired.length > 1) plot.append(svg("path", { class: "sw-repaired-line", d: pathOf(repaired, scale.y) }));
      for (const [at, value] of repaired as [number, number][]) {
        const title = svg("title", {}, `Repaired at ${percent(at)}: ${metricText(metric, value)}`);
        plot.append(svg("circle", { class: "sw-repaired", cx: at * size.width, cy: scale.y(value), r: 4.5 }, title));
      }
      plot.append(...distilled.flatMap((each) => diamond(each, scale.y)));
      const words = table.structure
        ? [curve?.repair ? "repaired" : "", isApart ? "in floats" : ""]
        : repaired.length
          ? ["● repaired", "— no repair"]
          : ["", ""];
      words.unshift(distilled.length ? "◆ distilled" : "");
      keyLines.forEach((each, at) => void setText(each, words[at]));
      plot.classList.toggle("sw-measured", metric.measured);
      setText(high, values.length ? metricText(metric, scale.high, 3) : "");
      setText(low, values.length ? metricText(metric, scale.low, 3) : "");
      setText(name, metric.measured ? metricName(metric) + (scale.log ? " (log)" : "") : "energy kept, not quality");
      setAttributes(name, { title: metric.help });
      setAttributes(drawing, { "aria-label": `${metric.measured ? "Quality" : "Energy kept"} over sparsity` });
      show(resume, Boolean(curve?.paused));
      show(legend, kept.length > 0);
      if (listed === String(kept.map((each) => [each.id, each.label]))) return;
      listed = String(kept.map((each) => [each.id, each.label]));
      legend.replaceChildren(...kept.map(entry));
    },
  };
}
