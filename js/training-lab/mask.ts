// One layer's mask at the scrubbed step, with what its last update dropped and grew.

import { inflate } from "../shared/binary";
import { begin } from "../shared/canvas";
import { swatch } from "../shared/chart";
import { select } from "../shared/controls";
import { h, isolated, setAttributes, setText } from "../shared/dom";
import { count } from "../shared/format";
import { type Palette, ramp } from "../shared/theme";
import { accumulate, DROPPED, fates, GROWN, KEPT, PRUNED, placeAt } from "./look-up";
import type { LabView, MaskFrames, Panel } from "./types";

const COLOURS: Record<number, keyof Palette> = {
  [PRUNED]: "empty",
  [KEPT]: "accent",
  [DROPPED]: "negative",
  [GROWN]: "text",
};
const LEGEND: [number, string, string][] = [
  [KEPT, "Active", "The layer's weights that are in use, those just grown included."],
  [DROPPED, "Dropped", "Weights that this update pruned."],
  [GROWN, "Grown", "Weights that this update brought in. They start at zero."],
];
const LARGEST_CELL = 20;

type Decoded = MaskFrames & { bits: Uint8Array };

export function maskPanel(view: LabView): Panel {
  const layer = select("Layer", "The layer whose mask is shown.", (name) => view.set({ layer: name }));
  const canvas = h("canvas", { role: "img", "aria-label": "Mask" });
  const [size, cells] = [view.measure(canvas), h("canvas")];
  const counts = LEGEND.map(([, label]) => h("output", { "aria-label": label, "aria-live": "off" }));
  const legend = LEGEND.map(([fate, label, help], i) =>
    h(
      "span",
      { class: "sw-field", title: help },
      swatch(COLOURS[fate]),
      h("span", { class: "sw-muted" }, label),
      counts[i],
    ),
  );
  const caption = h("div", { class: "sw-muted sw-clipped" });

  const draw = (masks: Decoded | null, frame: number) => {
    const context = begin(canvas, size);
    if (!context || !masks) return;
    const [rows, columns] = masks.shown;
    const pixels = [0, 1, 2, 3].map((fate) => ramp(view.palette[COLOURS[fate]], view.palette[COLOURS[fate]])[0]);
    const image = new ImageData(columns, rows);
    new Uint32Array(image.data.buffer).set(
      Uint32Array.from(fates(masks.bits, frame, rows * columns), (f) => pixels[f]),
    );
    Object.assign(cells, { width: columns, height: rows }).getContext("2d")?.putImageData(image, 0, 0);
    // A flat layer gets tall cells, so that single weights can still be made out.
    const width = Math.min(size.width / columns, LARGEST_CELL);
    const height = Math.min(size.height / rows, Math.max(width, Math.min(width * 2, 8)));
    context.imageSmoothingEnabled = false;
    context.drawImage(cells, 0, 0, columns * width, rows * height);
  };

  let [masks, decoding]: [Decoded | null, MaskFrames | null] = [null, null];
  const decode = async (payload: MaskFrames | null) => {
    decoding = payload;
    const decoded = payload && { ...payload, bits: accumulate(await inflate(payload.changes), payload.steps.length) };
    if (decoding === payload) masks = decoded;
    view.repaint();
  };

  let drawnFor: unknown[] = [];
  const below = isolated("sw-training-legend", h("div", { class: "sw-line" }, ...legend), caption);
  return {
    element: h("div", { class: "sw-training-mask" }, layer.element, canvas, below),
    paint({ cursor, chosen }) {
      const [name, offered] = [view.get("layer"), view.get("_settings")?.layers ?? []];
      layer.set(name, offered.includes(name) ? offered : [name, ...offered]);
      if (view.get("_frames") !== decoding) decode(view.get("_frames"));
      const frame = masks ? placeAt(masks.steps, cursor) : 0;
      const state = [masks, frame, size.width, size.height, view.palette, name, offered, chosen?.state];
      if (state.every((part, i) => part === drawnFor[i])) return;
      drawnFor = state;
      draw(masks, frame);
      canvas.classList.toggle("sw-training-blank", !masks);
      for (const [i, output] of counts.entries()) setText(output, masks ? count(masks.counts[frame][i]) : "–");
      const absent = offered.includes(name) ? "The mask appears when the run starts." : "This layer stays dense.";
      const text = masks ? describe(masks, frame) : absent;
      setText(caption, text);
      setAttributes(canvas, { "aria-description": text });
    },
  };
}

function describe({ whole, shown, steps }: Decoded, frame: number): string {
  const sides = (shape: number[]) => shape.map(count).join(" × ");
  const part = sides(shown) === sides(whole) ? sides(whole) : `The first ${sides(shown)} of ${sides(whole)}`;
  const when = frame ? `step ${count(steps[frame])} against step ${count(steps[frame - 1])}` : "from step 0";
  return `${part} weights · ${when}`;
}
