// A model's outputs and gradients at the scale on the slider. The kernel has sent a table for every stop.

import { perPayload } from "../shared/binary";
import { clamp } from "../shared/dom";
import type { Layers as PackedLayers } from "./protocol";
import { columns } from "./run";
import type { LabView, Layers } from "./types";

/** The map at one stop of the slider. */
export class Survey {
  readonly length: number;
  /** How far the slider has moved the gradients, in octaves. */
  private readonly moved: number;

  constructor(
    readonly layers: Layers,
    readonly stop: number,
  ) {
    this.length = layers.modules.length;
    this.moved = stop - layers.own;
  }

  get scale(): number {
    return this.layers.scales[this.stop];
  }

  /** The row of the first overflow, or -1. */
  get first(): number {
    return this.layers.first[this.stop];
  }

  /** The row with the fewest bits left. */
  get tightest(): number {
    let found = 0;
    for (let row = 1; row < this.length; row++) if (this.top(row) > this.top(found)) found = row;
    return found;
  }

  isForward(row: number): boolean {
    return row < this.layers.forward;
  }

  shift(row: number): number {
    return this.isForward(row) ? 0 : this.moved;
  }

  /** The octave of the largest value. */
  top(row: number): number {
    return Math.log2(this.layers.columns.largest[row]) + this.shift(row);
  }

  bits(row: number): number {
    return this.layers.ceiling - this.top(row);
  }

  share(name: "overflowed" | "lost", row: number): number {
    return this.layers.columns[name][row * this.layers.scales.length + this.stop];
  }

  what(row: number): string {
    return this.layers.tensors[row] + (this.isForward(row) ? "" : " gradient");
  }
}

const unpack = perPayload((layers: PackedLayers): Layers => ({ ...layers, columns: columns(layers.columns) }));

export function surveyOf(view: LabView): Survey | null {
  const packed = view.get("_layers");
  if (!packed) return null;
  const { scales, own } = packed;
  const stop = own + Math.round(Math.log2((view.get("scale") ?? scales[own]) / scales[own]));
  return new Survey(unpack(packed), clamp(stop, 0, scales.length - 1));
}
