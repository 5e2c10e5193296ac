// What only the browser needs, beside the kernel's payloads.

import type { BaseTraits, Sent, View } from "../shared/view";
import type * as sent from "./protocol";

export type { Controls, Finding, Replayable } from "./protocol";

export type Column = Uint8Array | Float32Array | Float64Array;

type Always =
  | ("step" | "skipped" | "span" | "scale" | "before" | "overflows" | "applied" | "changes")
  | ("rate" | "stable" | "collapsed" | "finding" | "template" | "notable");
type Sometimes =
  | ("lost" | "lost_weights" | "lost_activations" | "subnormal" | "overflowed" | "values")
  | ("grad_norm" | "mean_norm" | "next_growth" | "loss" | "origin");

export type CurveName = "loss" | "grad_norm";

/** The values need not be finite. */
export type Curve = { x: Column; y: Column };

// The payloads with their columns unpacked.

export type Spectra = Omit<sent.Spectra, "heights" | "row" | "octaves"> & Record<"heights" | "row" | "octaves", Column>;

export interface Run extends Omit<sent.History, "columns" | "curves" | "spectra" | "others"> {
  columns: Record<Always, Column> & Partial<Record<Sometimes, Column>>;
  curves: Partial<Record<CurveName, Curve>>;
  spectra: Spectra | null;
  others: { label: string; columns: Record<"scale" | "before" | "overflows", Column> & { lost?: Column } }[];
}

export interface Layers extends Omit<sent.Layers, "columns"> {
  columns: Record<"largest" | "low" | "median" | "overflowed" | "lost", Column>;
}

export interface Traits extends BaseTraits, Sent<sent.Outputs> {
  step: number;
  scale: number | null;
  /** In a live run, the step that stays on screen. Null follows the newest. */
  _held_step: number | null;
}

export type LabView = View<Traits>;

export interface Panel {
  element: HTMLElement;
  paint(run: Run, row: number): void;
}
