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
  | ("grad_norm" | "mean_norm" | "next_growth" | "loss");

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
  replayable: Replayable | null;
}

export interface Traits extends BaseTraits {
  step: number;
  _controls: Controls | null;
  _run: Run<Packed> | null;
}

export type LabView = View<Traits>;

export interface Panel {
  element: HTMLElement;
  paint(run: Run, row: number): void;
}
