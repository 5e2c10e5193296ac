// One histogram tag. For each run: all steps as a heat map, and the chosen step as bars.

import { begin, snap } from "../shared/canvas";
import type { Span } from "../shared/chart";
import { clamp, h, onDrag, setText, show } from "../shared/dom";
import { count, decimal, percent, plural } from "../shared/format";
import { ramp } from "../shared/theme";
import { card, changes, keyed, runLine, runOf } from "./parts";
import { bulk, ceiling, figuresOf, rowAt, shares, widened } from "./series";
import type { Card, CardPayload, Logged, RunView } from "./types";

const BINS = 64;
const MAX_COLUMNS = 600;

export function histograms(view: RunView, { tag }: CardPayload): Card {
  const list = h("div");
  const rows = keyed<ReturnType<typeof runRow>>(list);
  const newData = changes();
  let range: Span = [0, 1];
  return {
    element: card(tag, list),
    paint(series, colours) {
      if (newData(...series)) range = bulk(series);
      rows(series, runOf, ({ run }) => runRow(view, run)).forEach((row, i) => {
        row.paint(series[i], colours.get(series[i].run) ?? 0, range);
      });
    },
  };
}

function axisLabels(kind = "") {
  const [first, last] = [h("span"), h("span")];
  const middle = h("span", { title: "The share of all values in the tallest bar, which is cut short." });
  return {
    element: h("div", { class: `sw-runs-ends sw-muted ${kind}` }, first, middle, last),
    set(from: string, to: string, between = "") {
      setText(middle, between);
      setText(first, from);
      setText(last, to);
    },
  };
}

function runRow(view: RunView, run: string) {
  const line = runLine(run);
  const help = "Each column is one step's histogram: the stronger the colour, the more values. Drag to choose a step.";
  const heat = h("canvas", { class: "sw-runs-heat", role: "img", "aria-label": "Histograms over time", title: help });
  const bars = h("canvas", { class: "sw-runs-bars", role: "img", "aria-label": "Histogram" });
  const cursor = h("div", { class: "sw-runs-heat-cursor" });
  const [heights, steps, values] = [axisLabels("sw-runs-upright"), axisLabels(), axisLabels()];
  const plots = [heights.element, h("div", { class: "sw-runs-heat-frame" }, heat, cursor), bars];
  const grid = h("div", { class: "sw-runs-histogram-grid" }, ...plots, h("span"), steps.element, values.element);
  const size = view.measure(bars);
  const [newHeat, newBars] = [changes(), changes()];
  let shown: Logged | null = null;

  const choose = (event: PointerEvent) => {
    if (!shown) return;
    const box = heat.getBoundingClientRect();
    const row = clamp(Math.floor(((event.clientX - box.left) / box.width) * shown.steps.length), 0, Infinity);
    view.set({ step: row >= shown.steps.length - 1 ? null : shown.steps[row] });
  };
  onDrag(heat, { start: choose, move: choose });

  function paintHeat(logged: Logged, colour: string, range: Span) {
    const columns = Math.min(logged.steps.length, MAX_COLUMNS);
    const image = new ImageData(columns, BINS);
    const [pixels, shades] = [new Uint32Array(image.data.buffer), ramp(view.palette.empty, colour)];
    for (let column = 0; column < columns; column++) {
      const found = shares(logged, Math.round((column * (logged.steps.length - 1)) / (columns - 1 || 1)), range, BINS);
      const most = ceiling(found);
      found.forEach((share, bin) => {
        pixels[(BINS - 1 - bin) * columns + column] = shades[Math.round(255 * Math.sqrt(Math.min(share / most, 1)))];
      });
    }
    Object.assign(heat, { width: columns, height: BINS }).getContext("2d")?.putImageData(image, 0, 0);
    heights.set(decimal(range[1], 2), decimal(range[0], 2));
    steps.set(`step ${count(logged.steps[0])}`, count(logged.steps[logged.steps.length - 1]));
  }

  function paintBars(logged: Logged, row: number, colour: string, shared: Span) {
    const context = begin(bars, size);
    if (!context || row < 0) return;
    // The axis stays still as the step moves, unless this step would be lost in it, as before a run blows up.
    const { low, high, count: total } = figuresOf(logged, row);
    const range = (high - low) * 12 < shared[1] - shared[0] && high > low ? widened([low, high]) : shared;
    const found = shares(logged, row, range, BINS);
    const heights = view.get("log_y") ? found.map((share) => Math.log1p(share * total)) : found;
    const most = ceiling(heights);
    context.fillStyle = colour;
    heights.forEach((height, bin) => {
      const [left, right] = [bin, bin + 1].map((edge) => snap((edge / BINS) * size.width));
      const tall = height ? clamp((height / most) * size.height, 1, size.height) : 0;
      context.fillRect(left, size.height - tall, right - left - (size.width > 3 * BINS ? 1 : 0), tall);
    });
    const cut = heights.findIndex((height) => height > most);
    values.set(decimal(range[0]), decimal(range[1]), cut < 0 ? "" : `peak: ${percent(found[cut])}`);
  }

  return {
    element: h("div", { class: "sw-runs-histogram-run" }, line.element, grid),
    paint(logged: Logged, place: number, range: Span) {
      shown = logged;
      const row = rowAt(logged.steps, view.get("step"));
      const colour = () => getComputedStyle(view.root).getPropertyValue(`--sw-series-${place}`).trim();
      if (!view.palette.accent) return;
      if (newHeat(logged, place, range, view.palette)) paintHeat(logged, colour(), range);
      if (newBars(logged, row, place, range, view.palette, view.get("log_y"), size.width)) {
        paintBars(logged, row, colour(), range);
      }
      show(cursor, row >= 0);
      cursor.style.left = `${((row + 0.5) / logged.steps.length) * 100}%`;
      line.set(logged, place, row < 0 ? `nothing logged before step ${count(logged.steps[0])}` : describe(logged, row));
    },
  };
}

function describe(logged: Logged, row: number): string {
  const figures = figuresOf(logged, row);
  const known = (["min", "max", "mean", "std"] as const).filter((name) => !Number.isNaN(figures[name]));
  const parts = known.map((name) => `${name} ${decimal(figures[name])}`);
  return [`step ${count(logged.steps[row])}`, plural(figures.count, "value"), ...parts].join(" · ");
}
