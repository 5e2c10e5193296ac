// A chart over steps. uPlot owns the canvas, scales and axes. Series are thinned and drawn here, because uPlot's own
// need one shared x, and cannot hold gaps in typed arrays.

import "uplot/dist/uPlot.min.css";
import "./chart.css";
import uPlot from "uplot";
import { type Axis, countUpTo, logTicks, type Points, power, type Span, thin, ticks, within } from "./chart-data";
import { addGestures, GESTURES_HELP } from "./chart-gestures";
import { paintSeries, type Stroke } from "./chart-paint";
import { button } from "./controls";
import { h, show } from "./dom";
import { count, decimal } from "./format";
import type { Palette } from "./theme";
import type { View } from "./view";

export type { Axis, Span };
/** A place in the series colours, or a colour of the theme. */
export type Colour = number | keyof Palette;

export interface Series extends Points, Stroke {
  /** Its name in the read-out under the pointer. Without one it is left out there. */
  label?: string;
  /** By default, that of its place in the list. */
  colour?: Colour;
}

export interface ChartOptions {
  /** The accessible name. */
  label: string;
  height: number;
  formatValue?(value: number): string;
  /** Makes a drag move the cursor. Without it, a drag selects a range to zoom to. */
  scrubbed?(x: number): void;
  /** The user zoomed or panned. Pass the span to `zoom` of other charts to link them. */
  zoomed?(span: Span | null): void;
  /** Fades what lies to the right of the cursor. */
  fadeAhead?: boolean;
}

const SERIES_COLOURS = 32;
const MAX_READ_OUT = 10;
const FONT = "11px system-ui, sans-serif";

/** A CSS value that follows the theme, for legends. */
export function cssColour(colour: Colour): string {
  return `var(--sw-${typeof colour === "number" ? `series-${colour % SERIES_COLOURS}` : colour})`;
}

export function swatch(colour: Colour): HTMLElement {
  return h("span", { class: "sw-swatch", style: `background: ${cssColour(colour)}` });
}

const tickText = (value: number) =>
  value && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e6)
    ? value.toExponential().replaceAll("-", "−")
    : String(value).replace("-", "−");

export class Chart {
  readonly element: HTMLElement;
  private readonly area: HTMLElement;
  private readonly cursor = h("div", { class: "sw-chart-cursor", hidden: "" });
  private readonly readOut = h("div", { class: "sw-chart-read-out", hidden: "" });
  private readonly unzoom = button("Show all", "Undo the zoom.", () => this.userZoom(null), "sw-small sw-chart-all");
  private plot: uPlot | null = null;
  private series: readonly Series[] = [];
  private thinned: { x: number[]; y: number[] }[] = [];
  private axis: Axis = "linear";
  private whole: Span = [0, 1];
  private zoomedTo: Span | null = null;
  private heights: Span = [0, 1];
  private cursorAt: number | null = null;
  private drawnFor: unknown[] = [];
  private readonly size;

  constructor(
    private readonly view: View,
    private readonly options: ChartOptions,
  ) {
    const attributes = { tabindex: 0, role: "img", "aria-label": options.label, "aria-description": GESTURES_HELP };
    this.area = h("div", { class: "sw-chart-area", ...attributes }, this.cursor, this.readOut);
    this.element = h("div", { class: "sw-chart", style: `height: ${options.height}px` }, this.unzoom);
    this.cursor.classList.toggle("sw-chart-fades", Boolean(options.fadeAhead));
    this.size = view.measure(this.element);
    addGestures(this.area, {
      span: () => this.span,
      zoom: (span) => this.userZoom(span),
      scrub: options.scrubbed,
      hover: (x) => this.showReadOut(x),
    });
    view.onPaint(this.paint);
    view.onClose(() => this.close());
  }

  /** The range of x on screen. */
  get span(): Span {
    return (this.zoomedTo && within(this.zoomedTo, this.whole)) ?? this.whole;
  }

  /** Cheap to call on every paint with the same list. `x` is the range when not zoomed: by default, the data's. */
  set(series: readonly Series[], { y = "linear", x }: { y?: Axis; x?: Span } = {}): void {
    const filled = series.filter((each) => each.x.length);
    const from = x?.[0] ?? Math.min(...filled.map((each) => each.x[0]));
    const to = x?.[1] ?? Math.max(...filled.map((each) => each.x[each.x.length - 1]));
    this.whole = from < to ? [from, to] : from === to ? [from - 1, to + 1] : [0, 1];
    [this.series, this.axis] = [series, y];
    this.paint();
  }

  /** Moves no pixel of the canvas, so it is free however many points there are. */
  setCursor(x: number | null): void {
    this.cursorAt = x;
    const [from, to] = this.span;
    show(this.cursor, x !== null && x <= to);
    if (x !== null) this.cursor.style.transform = `translateX(${Math.max((x - from) / (to - from), -0.01) * 100}%)`;
  }

  zoom(span: Span | null): void {
    this.zoomedTo = span;
    this.view.repaint();
  }

  /** For a chart that leaves the page before its widget does. */
  close(): void {
    this.plot?.destroy();
    [this.plot, this.series, this.thinned] = [null, [], []];
    this.element.remove();
  }

  private userZoom(span: Span | null): void {
    if (span && span[1] - span[0] < (this.whole[1] - this.whole[0]) * 1e-7) return;
    this.zoom(span && within(span, this.whole));
    this.options.zoomed?.(this.zoomedTo);
  }

  private readonly paint = (): void => {
    const [width, span] = [Math.floor(this.size.width), this.span];
    if (!width || !this.element.isConnected) return;
    const state = [this.series, this.axis, ...span, width, this.view.palette];
    if (state.every((part, i) => part === this.drawnFor[i])) return;
    this.drawnFor = state;
    this.thinned = this.series.map((each) => thin(each, span, width, this.axis));
    let [low, high] = [Infinity, -Infinity];
    for (const height of this.thinned.flatMap((each) => each.y)) {
      if (!Number.isNaN(height)) [low, high] = [Math.min(low, height), Math.max(high, height)];
    }
    const level = this.axis === "linear" ? Math.abs(low) * 0.1 || 1 : 1;
    const margin = Math.max((high - low) * 0.08 || level, this.axis === "log2" ? 0.6 : 0);
    this.heights = low <= high ? [low - margin, high + margin] : [0, 1];
    this.plot ??= this.create(width);
    const plot = this.plot;
    plot.batch(() => {
      plot.setSize({ width, height: this.options.height });
      plot.setData([span, this.heights]);
    });
    show(this.unzoom, span !== this.whole);
    this.setCursor(this.cursorAt);
  };

  private create(width: number): uPlot {
    const line = { stroke: () => this.view.palette.line, width: 1 };
    const axis = { font: FONT, stroke: () => this.view.palette.muted, ticks: { show: false }, gap: 4 };
    const options: uPlot.Options = {
      width,
      height: this.options.height,
      padding: [8, 24, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: { x: { time: false, range: () => this.span }, y: { range: () => this.heights } },
      series: [{}, { paths: () => null, points: { show: false } }],
      axes: [
        {
          ...axis,
          size: 22,
          grid: { show: false },
          border: { show: true, ...line },
          splits: () => ticks(this.span, this.size.width / 90, this.whole[1] - this.whole[0] > 1 ? 1 : 0),
          values: (_, splits) => splits.map(count),
        },
        { ...axis, size: 54, grid: line, splits: () => this.heightTicks(), values: (_, all) => all.map(this.label) },
      ],
      hooks: { draw: [(plot) => this.draw(plot)] },
    };
    const plot = new uPlot(options, [this.span, this.heights], this.element);
    plot.over.append(this.area);
    return plot;
  }

  private heightTicks(): number[] {
    const wanted = this.options.height / 32;
    if (this.axis === "log") return logTicks(this.heights, wanted);
    return ticks(this.heights, wanted, this.axis === "linear" ? 0 : 1);
  }

  private readonly label = (height: number): string => {
    if (this.axis === "log2") return power(2, height);
    return tickText(this.axis === "log" ? Number((10 ** height).toPrecision(6)) : height);
  };

  private draw(plot: uPlot): void {
    const { ctx, bbox } = plot;
    const [style, spill] = [getComputedStyle(this.view.root), 4 * devicePixelRatio];
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left - spill, bbox.top - spill, bbox.width + 2 * spill, bbox.height + 2 * spill);
    ctx.clip();
    this.thinned.forEach(({ x, y }, i) => {
      const colour = style.getPropertyValue(cssColour(this.series[i].colour ?? i).slice(4, -1));
      const across = x.map((value) => plot.valToPos(value, "x", true));
      const down = y.map((value) => plot.valToPos(value, "y", true));
      paintSeries(ctx, across, down, colour, this.series[i]);
    });
    ctx.restore();
  }

  private showReadOut(x: number | null): void {
    const rows = x === null ? [] : this.series.flatMap((series, place) => this.reading(series, place, x));
    show(this.readOut, rows.length > 0);
    if (x === null) return;
    const more = rows.length > MAX_READ_OUT ? [`and ${rows.length - MAX_READ_OUT} more`] : [];
    this.readOut.replaceChildren(...rows.slice(0, MAX_READ_OUT), ...more);
    this.readOut.classList.toggle("sw-chart-left", x > (this.span[0] + this.span[1]) / 2);
  }

  private reading({ x, y, label, colour, shape }: Series, place: number, at: number): HTMLElement[] {
    if (!label || !x.length) return [];
    let i = Math.max(countUpTo(x, at) - 1, 0);
    if (shape !== "steps" && x[i + 1] - at < at - x[i]) i++;
    const value = this.options.formatValue?.(y[i]) ?? decimal(y[i], 5);
    const where = h("span", { class: "sw-muted" }, `at ${count(x[i])}`);
    return [h("div", {}, swatch(colour ?? place), h("span", { class: "sw-clipped" }, label), h("b", {}, value), where)];
  }
}
