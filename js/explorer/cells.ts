// Reading and drawing tiles. A weight is pruned when its rank is below the layer's count.

import { float32, perPayload, uint32 } from "../shared/binary";
import { type Palette, ramp } from "../shared/theme";
import type { Size } from "../shared/view";
import type { LayerPayload, Tile, Window } from "./types";

/** A kept weight is never fainter than this, so that it stands out from the pruned ones. */
const FAINTEST = 0.35;

const decoded = perPayload((tile: Tile) => {
  const ranks = uint32(tile.ranks);
  const down = Math.ceil(tile.rows / tile.cellRows);
  const across = Math.ceil(tile.columns / tile.cellColumns);
  return { ranks, values: tile.values && float32(tile.values), down, across, knots: ranks.length / (down * across) };
});

const shades = perPayload(({ empty, accent, negative, trouble }: Palette) => ({
  share: ramp(empty, accent),
  positive: ramp(empty, accent, FAINTEST),
  negative: ramp(empty, negative, FAINTEST),
  trouble: ramp(empty, trouble)[255],
}));

/** Estimated between the quantiles of a cell's ranks. Exact where all of it is kept, or none. */
export function shareKept(ranks: Uint32Array, start: number, knots: number, count: number): number {
  if (count <= ranks[start]) return 1;
  if (count > ranks[start + knots - 1]) return 0;
  let knot = 1;
  while (ranks[start + knot] < count) knot++;
  const low = ranks[start + knot - 1];
  return 1 - (knot - 1 + (count - low - 0.5) / (ranks[start + knot] - low)) / (knots - 1);
}

export function cellAt(tile: Tile, row: number, column: number, count: number): { kept: number; value?: number } {
  const { ranks, values, across, knots } = decoded(tile);
  const cell =
    Math.floor((row - tile.top) / tile.cellRows) * across + Math.floor((column - tile.left) / tile.cellColumns);
  return { kept: shareKept(ranks, cell * knots, knots, count), value: values?.[cell] };
}

/** A weight's index in the parameter as it is stored. */
export function storedIndex(
  layer: Pick<LayerPayload, "shape" | "transposed" | "stacked" | "inputs" | "kernel">,
  row: number,
  column: number,
) {
  const { shape, transposed, stacked, inputs, kernel } = layer;
  if (stacked) {
    const outputs = shape[transposed ? 2 : 1];
    const [expert, output] = [Math.floor(row / outputs), row % outputs];
    return transposed ? [expert, column, output] : [expert, output, column];
  }
  const input = Math.floor(column / kernel);
  const taps: number[] = [];
  for (let axis = shape.length - 1, rest = column % kernel; axis >= 2; rest = Math.floor(rest / shape[axis--])) {
    taps.unshift(rest % shape[axis]);
  }
  const leading = transposed ? [Math.floor(row / shape[1]) * inputs + input, row % shape[1]] : [row, input];
  return [...leading, ...taps].slice(0, shape.length);
}

export interface Scene {
  context: CanvasRenderingContext2D;
  size: Size;
  window: Window;
  palette: Palette;
  colourLimit: number;
  zerosBelow: number;
  count: number;
}

let scratch: HTMLCanvasElement | undefined;
let image: ImageData | undefined;

export function drawTile(tile: Tile, { context, size, window, palette, colourLimit, count, zerosBelow }: Scene): void {
  const absent = Math.max(count, zerosBelow);
  const { ranks, values, down, across, knots } = decoded(tile);
  const top = Math.max(0, Math.floor((window.top - tile.top) / tile.cellRows));
  const left = Math.max(0, Math.floor((window.left - tile.left) / tile.cellColumns));
  const height = Math.min(down, Math.ceil((window.top + window.rows - tile.top) / tile.cellRows)) - top;
  const width = Math.min(across, Math.ceil((window.left + window.columns - tile.left) / tile.cellColumns)) - left;
  if (width <= 0 || height <= 0) return;

  if (image?.width !== width || image.height !== height) image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const { share, positive, negative, trouble } = shades(palette);
  for (let y = 0, pixel = 0; y < height; y++) {
    for (let x = 0, cell = (top + y) * across + left; x < width; x++, cell++, pixel++) {
      if (!values) pixels[pixel] = share[Math.round(255 * shareKept(ranks, cell * knots, knots, absent))];
      else if (ranks[cell] < count || values[cell] === 0) pixels[pixel] = share[0];
      else if (!Number.isFinite(values[cell])) pixels[pixel] = trouble;
      else {
        const shade = Math.round(255 * Math.min(1, Math.abs(values[cell]) / colourLimit));
        pixels[pixel] = values[cell] < 0 ? negative[shade] : positive[shade];
      }
    }
  }

  scratch ??= document.createElement("canvas");
  if (scratch.width < width) scratch.width = width;
  if (scratch.height < height) scratch.height = height;
  scratch.getContext("2d")?.putImageData(image, 0, 0);
  const [scaleX, scaleY] = [size.width / window.columns, size.height / window.rows];
  const x = (tile.left + left * tile.cellColumns - window.left) * scaleX;
  const y = (tile.top + top * tile.cellRows - window.top) * scaleY;
  context.imageSmoothingEnabled = false;
  context.drawImage(
    scratch,
    0,
    0,
    width,
    height,
    x,
    y,
    width * tile.cellColumns * scaleX,
    height * tile.cellRows * scaleY,
  );
}
