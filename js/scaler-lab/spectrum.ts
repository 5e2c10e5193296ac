// The step's gradients times the scale, over the range of the format. The x axis is in octaves.

import { begin, snap } from "../shared/canvas";
import { power } from "../shared/chart-data";
import { clamp, h, setAttributes, show } from "../shared/dom";
import { count, percent } from "../shared/format";
import type { LabView, Panel, Run, Spectra } from "./types";
import { zoneFills } from "./zones";

const [TOP, BOTTOM] = [18, 20];
const SLIDE_MILLISECONDS = 45;
const SECOND_KIND_OPACITY = 0.45;

interface Plot {
  context: CanvasRenderingContext2D;
  width: number;
  floor: number;
  x(octave: number): number;
}

export function spectrum(view: LabView): Panel {
  const canvas = h("canvas", { class: "sw-spectrum", role: "img", "aria-label": "Scaled gradients" });
  const element = h("div", { class: "sw-section sw-live" }, canvas);
  const size = view.measure(canvas);
  const still = matchMedia("(prefers-reduced-motion: reduce)");
  let [shown, paintedAt] = [Number.NaN, 0];

  /** Eases towards `target`, so that the eye can follow the slide. */
  const slide = (target: number) => {
    const elapsed = Math.min(performance.now() - paintedAt, 20);
    paintedAt = performance.now();
    const gap = (shown - target) * Math.exp(-elapsed / SLIDE_MILLISECONDS);
    shown = Number.isFinite(gap) && Math.abs(gap) > 0.02 && !still.matches ? target + gap : target;
    if (Number.isFinite(shown) && shown !== target) view.repaint();
    return shown;
  };

  return {
    element,
    paint(run, row) {
      show(element, Boolean(run.spectra));
      const context = run.spectra && begin(canvas, size);
      if (!run.spectra || !context) return;
      const [kept, , overflow] = run.limits;
      const margin = Math.max(8, (overflow - kept) / 7);
      const x = (octave: number) => ((octave - kept + margin) / (overflow - kept + 2 * margin)) * size.width;
      const plot = { context, width: size.width, floor: size.height - BOTTOM, x };
      context.font = "11px system-ui, sans-serif";
      zones(view, plot, run);
      const octaves = slide(run.spectra.octaves[row]);
      if (Number.isFinite(octaves)) bars(view, plot, run, run.spectra, row, octaves);
      else {
        const why = octaves < 0 ? "At a scale of 0, nothing is left" : "Every scaled gradient is NaN or infinite";
        context.fillStyle = view.palette.trouble;
        context.fillText(why, size.width / 2, size.height / 2);
      }
      if (run.spectra.kinds.length > 1) legend(view, plot, run, row);
      const { lost, subnormal, overflowed } = run.columns;
      const shares = `${percent(lost?.[row] ?? 0)} lost to zero, ${percent(subnormal?.[row] ?? 0)} subnormal`;
      setAttributes(canvas, { "aria-description": `${shares}, ${count(overflowed?.[row] ?? 0)} overflowed` });
    },
  };
}

function zones(view: LabView, { context, width, floor, x }: Plot, { limits, format }: Run): void {
  const { palette } = view;
  const edges = [0, ...limits.map(x), width].map((edge) => snap(edge));
  const names = ["lost to zero", "subnormal", `${format} normal range: gradients × scale`, "overflow"];
  context.textAlign = "center";
  zoneFills(palette).forEach(([colour, opacity], zone) => {
    const room = edges[zone + 1] - edges[zone];
    Object.assign(context, { fillStyle: colour, globalAlpha: opacity });
    context.fillRect(edges[zone], TOP, room, floor - TOP);
    Object.assign(context, { fillStyle: palette.muted, globalAlpha: 1 });
    const half = context.measureText(names[zone]).width / 2;
    const middle = clamp(edges[zone] + room / 2, half, width - half);
    if (zone !== 1 || 2 * half < room + 8) context.fillText(names[zone], middle, TOP - 6);
  });
  let free = 0;
  for (const octave of [limits[0], limits[1], 0, limits[2]]) {
    if (x(octave) < free) continue;
    context.fillText(power(2, Math.round(octave)), x(octave), floor + 15);
    free = x(octave) + 34;
  }
  context.fillStyle = palette.line;
  context.fillRect(0, floor, width, 1);
}

function bars(view: LabView, plot: Plot, run: Run, spectra: Spectra, row: number, octaves: number): void {
  const { context, width, floor, x } = plot;
  const { kinds, bins, heights } = spectra;
  const pitch = x(spectra.width) - x(0);
  const barWidth = pitch > 4 ? pitch - 1 : pitch;
  const paths = kinds.map(() => new Path2D());
  const beyond = new Set<"left" | "right">();
  for (let bin = 0; bin < bins; bin++) {
    const left = x(spectra.first + bin * spectra.width + octaves);
    let top = floor;
    paths.forEach((path, kind) => {
      const share = heights[(spectra.row[row] * kinds.length + kind) * bins + bin] / 255;
      if (!share) return;
      if (left < -pitch || left > width) beyond.add(left < 0 ? "left" : "right");
      const height = Math.max(share * (floor - TOP - 8), top === floor ? 3 : 0);
      top -= height;
      path.rect(snap(left), top, snap(left + barWidth) - snap(left), height);
    });
  }
  // A bar that straddles a limit is only marked if values really lie past it.
  const { lost, overflowed } = run.columns;
  const from = lost?.[row] ? clamp(snap(x(run.limits[0])), 0, width) : 0;
  const to = overflowed?.[row] ? clamp(snap(x(run.limits[2])), 0, width) : width;
  const { muted, accent, trouble } = view.palette;
  for (const [left, right, colour] of [
    [0, from, muted],
    [from, to, accent],
    [to, width, trouble],
  ] as const) {
    context.save();
    context.beginPath();
    context.rect(left, TOP, right - left, floor - TOP);
    context.clip();
    paths.forEach((path, kind) => {
      Object.assign(context, { fillStyle: colour, globalAlpha: kind ? SECOND_KIND_OPACITY : 1 });
      context.fill(path);
    });
    context.restore();
  }
  for (const side of beyond) {
    Object.assign(context, { textAlign: side, fillStyle: side === "left" ? muted : trouble });
    context.fillText(side === "left" ? "◀ more" : "more ▶", side === "left" ? 0 : width, floor + 15);
  }
}

function legend(view: LabView, { context }: Plot, { columns }: Run, row: number): void {
  const kinds = { weights: columns.lost_weights, activations: columns.lost_activations };
  Object.entries(kinds).forEach(([name, lost], kind) => {
    const y = TOP + 8 + 16 * kind;
    Object.assign(context, { fillStyle: view.palette.accent, globalAlpha: kind ? SECOND_KIND_OPACITY : 1 });
    context.fillRect(8, y, 10, 10);
    Object.assign(context, { fillStyle: view.palette.text, globalAlpha: 1, textAlign: "left" });
    context.fillText(`${name}: ${percent(lost?.[row] ?? 0)} lost`, 23, y + 9);
  });
}
