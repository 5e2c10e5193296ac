import type { BaseTraits, View } from "../shared/view";

export interface Packed {
  kind: "u1" | "f4" | "f8";
  data: DataView;
}

export type Column = Uint8Array | Float32Array | Float64Array;

type Always =
  | ("step" | "skipped" | "span" | "scale" | "before" | "overflows" | "applied" | "changes")
  | ("rate" | "stable" | "collapsed" | "finding" | "template" | "notable");
type Sometimes =
  | ("lost" | "lost_weights" | "lost_activations" | "subnormal" | "overflowed" | "values")
  | ("grad_norm" | "mean_norm" | "next_growth" | "loss" | "origin");

export type CurveName = "loss" | "grad_norm";

/** The steps that logged a figure, and its values, which need not be finite. */
export type Curve<C = Column> = { x: C; y: C };

export interface Finding {
  kind: string;
  text: string;
  advice: string;
}

export interface Spectra<C> {
  kinds: string[];
  /** The left edge of the first bin and the width of each, in octaves. */
  first: number;
  width: number;
  bins: number;
  heights: C;
  row: C;
  octaves: C;
}

/** A column has a value for each row of the history. */
export interface Run<C = Column> {
  columns: Record<Always, C> & Partial<Record<Sometimes, C>>;
  numbered: boolean;
  /** Whether it has a loss scale, and whether it tells of skipped steps at all. */
  scaled: boolean;
  skips: boolean;
  /** Whether more steps may come. */
  live: boolean;
  /** Where values went wrong, in words. The column `origin` has places in this list. */
  origins: string[];
  curves: Partial<Record<CurveName, Curve<C>>>;
  window: number;
  format: string;
  /** In octaves: where values stop being lost, become normal, and overflow. */
  limits: [number, number, number];
  templates: { title: string; body: string; tone: "fine" | "trouble" }[];
  findings: Finding[];
  verdict: Finding;
  memory: { saved: number; master: number } | null;
  spectra: Spectra<C> | null;
  others: { label: string; columns: Record<"scale" | "before" | "overflows", C> & { lost?: C } }[];
}

/** A model's outputs and gradients in running order. Lists by stop have an entry for each of the slider's scales. */
export interface Layers<C = Column> {
  name: string;
  format: string;
  limits: Run["limits"];
  /** The octave of the format's largest number. */
  ceiling: number;
  scales: number[];
  /** The stop at which the values were measured. */
  own: number;
  safe: [number, number] | null;
  outlook: string;
  /** By stop: the first overflow in words, and its row or -1. */
  events: string[];
  first: number[];
  /** How many rows belong to the forward pass. */
  forward: number;
  modules: string[];
  tensors: string[];
  types: string[];
  /** `low` and `median` are in octaves. The two shares run by row, and then by stop. */
  columns: Record<"largest" | "low" | "median" | "overflowed" | "lost", C>;
}

export interface Replayable {
  rules: string;
  allRules: string[];
  format: string;
  formats: string[];
  settings: Record<string, number | boolean | undefined>;
  /** Settings that these rules derive from others. */
  fixed: string[];
  compare: string[];
  code: string;
}

export interface Controls {
  /** It rises with each change that is not one of the browser's own. */
  revision: number;
  scenario: string;
  scenarios: string[];
  about: string;
  series: string;
  allSeries: string[];
  /** Null where the format is not the user's to choose. */
  format: string | null;
  formats: string[];
  /** Whether the scenario trains a model, whose layers can be mapped. */
  hasLayers: boolean;
  /** Whether the scenario is a log that was refused. */
  unread: boolean;
  replayable: Replayable | null;
}

export interface Traits extends BaseTraits {
  step: number;
  scale: number | null;
  /** In a live run, the step that stays on screen. Null follows the newest. */
  _held_step: number | null;
  _layers: Layers<Packed> | null;
  _inspector: string | null;
  _controls: Controls | null;
  _run: Run<Packed> | null;
}

export type LabView = View<Traits>;

export interface Panel {
  element: HTMLElement;
  paint(run: Run, row: number): void;
}
