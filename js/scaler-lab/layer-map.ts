// A bar for each output and gradient, in running order, over the range of the format. The y axis is in octaves.

import { begin, snap } from "../shared/canvas";
import { power } from "../shared/chart-data";
import { clamp, h, onDrag, setAttributes } from "../shared/dom";
import type { Survey } from "./layers";
import type { LabView } from "./types";
import { zoneFills } from "./zones";

const [LEFT, RIGHT, BOTTOM] = [34, 76, 20];
const HELP = "Each bar spans 99% of the nonzero values, up to the largest. The line in it is their median.";

export function layerMap(view: LabView, choose: (row: number) => void) {
  const attributes = { class: "sw-layer-map", role: "img", "aria-label": "Map of layers", title: HELP };
  const canvas = h("canvas", attributes);
  const size = view.measure(canvas);
  let rows = 1;
  const pick = ({ offsetX }: PointerEvent) =>
    choose(clamp(Math.floor(((offsetX - LEFT) / (size.width - LEFT - RIGHT)) * rows), 0, rows - 1));
  onDrag(canvas, { start: pick, move: pick });

  return {
    element: h("div", { class: "sw-section sw-live" }, canvas),
    paint(survey: Survey, chosen: number) {
      const context = begin(canvas, size);
      if (!context) return;
      rows = survey.length;
      const [kept, , overflow] = survey.layers.limits;
      const [margin, floor] = [Math.max(7, (overflow - kept) / 8), size.height - BOTTOM];
      const plot = {
        context,
        floor,
        x: (row: number) => snap(LEFT + (row / rows) * (size.width - LEFT - RIGHT)),
        y: (octave: number) => snap(clamp((overflow + margin - octave) / (overflow - kept + 2 * margin), 0, 1) * floor),
      };
      context.font = "11px system-ui, sans-serif";
      zones(view, plot, survey);
      bars(view, plot, survey);
      const [left, right] = [plot.x(chosen), plot.x(chosen + 1)];
      Object.assign(context, { strokeStyle: view.palette.text, lineWidth: 1 });
      context.strokeRect(left - 1.5, 0.5, Math.max(right - left, 1) + 2, floor);
      setAttributes(canvas, { "aria-description": `${HELP} The table below has the same figures.` });
    },
  };
}

interface Plot {
  context: CanvasRenderingContext2D;
  floor: number;
  x(row: number): number;
  y(octave: number): number;
}

function zones(view: LabView, { context, floor, x, y }: Plot, { layers, length }: Survey): void {
  const { palette } = view;
  const edges = [floor, ...layers.limits.map(y), 0];
  const names = ["lost to zero", "subnormal", `${layers.format} range`, "overflow"];
  context.textBaseline = "middle";
  zoneFills(palette).forEach(([colour, opacity], zone) => {
    const room = edges[zone] - edges[zone + 1];
    Object.assign(context, { fillStyle: colour, globalAlpha: opacity });
    context.fillRect(x(0), edges[zone + 1], x(length) - x(0), room);
    Object.assign(context, { fillStyle: palette.muted, globalAlpha: 1, textAlign: "left" });
    if (room > 12) context.fillText(names[zone], x(length) + 8, edges[zone] - room / 2);
  });
  context.textAlign = "right";
  let free = floor;
  for (const octave of [layers.limits[0], layers.limits[1], 0, layers.limits[2]]) {
    if (y(octave) > free) continue;
    context.fillText(power(2, Math.round(octave)), x(0) - 4, y(octave));
    free = y(octave) - 13;
  }
  context.textAlign = "center";
  context.fillText("forward →", x(layers.forward / 2), floor + 12);
  if (layers.forward < length) context.fillText("backward × scale →", x((layers.forward + length) / 2), floor + 12);
  context.fillRect(x(layers.forward) - 1, 0, layers.forward < length ? 1 : 0, floor + BOTTOM);
}

function bars(view: LabView, { context, floor, x, y }: Plot, survey: Survey): void {
  const { limits, columns } = survey.layers;
  const [fits, lost, over, medians] = [0, 1, 2, 3].map(() => new Path2D());
  for (let row = 0; row < survey.length; row++) {
    if (!columns.largest[row]) continue;
    const pitch = x(row + 1) - x(row);
    const [left, width, shift] = [x(row), pitch > 3 ? pitch - 1 : Math.max(pitch, 1), survey.shift(row)];
    // A bar that has left the map keeps a stub at its edge.
    const top = Math.min(y(survey.top(row)), floor - 2);
    const bottom = Math.max(y(columns.low[row] + shift) || 0, top + 2);
    const from = survey.share("overflowed", row) ? clamp(y(limits[2]), top + 2, bottom) : top;
    const to = clamp(y(limits[0]), from, bottom);
    over.rect(left, top, width, from - top);
    fits.rect(left, from, width, to - from);
    lost.rect(left, to, width, bottom - to);
    if (bottom - top > 6) medians.rect(left, y(columns.median[row] + shift) || 0, width, 1);
  }
  const { accent, muted, trouble, background } = view.palette;
  for (const [path, colour] of [
    [fits, accent],
    [lost, muted],
    [over, trouble],
    [medians, background],
  ] as const) {
    context.fillStyle = colour;
    context.fill(path);
  }
}
