// The traits, as sparsewidgets/widgets/explorer/protocol.py declares them.

import type { Choice } from "../shared/controls";
import type { BaseTraits, View } from "../shared/view";

export interface Schedule {
  kind: string;
  start: number;
  end: number;
  power: number;
  initial: number;
  every: number;
}

export type Pins = [name: string, sparsity: number][];

/** A recipe without its sparsity. */
export interface Options {
  score: string;
  allocation: string;
  pattern: string;
  pins: Pins;
  include: string[];
  exclude: string[];
  schedule: Schedule | null;
  seed: number;
  repair: boolean;
  precision: string | null;
}

export type Method = Pick<Options, "score" | "allocation">;

/** What to start from, by the first part of a pattern's name. Any other pattern goes as "unstructured". */
export type Suited = Record<string, Method>;

export interface Metric {
  label: string;
  help: string;
  note: string;
  percent: boolean;
  /** By running the model. Otherwise it is the weight energy kept. */
  measured: boolean;
  higherIsBetter: boolean | null;
}

export interface ExampleFacts {
  /** Null without examples. */
  name: string | null;
  details: string;
  kind: string | null;
  pictures: boolean;
  /** Why none can be chosen on screen. */
  refusal: string | null;
}

export interface ModelFacts {
  /** Another for each model that is opened, and each time that its weights are read again. */
  id: number;
  metric: Metric;
  hasData: boolean;
  examples: ExampleFacts;
  hasOutputs: boolean;
  suited: Suited;
  /** What is written from until the user types a prompt. Null for a model that does not write. */
  prompt: string | null;
  notes: string[];
  /** What became of the user's data and metric when this model was opened. */
  notices: string[];
  name: string;
  parameters: number;
  dtypes: string[];
  devices: string[];
  structure: string;
}

export interface SelectedLayer {
  name: string;
  size: number;
  /** The name or glob of the pin that governs it. */
  pin: string | null;
  nonfinite: number;
  /** The weights that are zero before any is pruned. */
  zeros: number;
}

export interface DenseLayer {
  name: string;
  size: number;
  reason: string;
}

export type Format = "safetensors" | "compact" | "onnx";

/** Per layer: `whole` bytes until `least` weights are pruned, then `fixed + perKept × kept`. */
export interface StorageFormat {
  name: string;
  rest: number;
  whole: number[];
  least: number[];
  fixed: number[];
  perKept: number[];
  /** The structure's tensors that it holds as codes and scales. */
  coded: number[];
}

export interface Coding {
  bits: number;
  /** How many inputs may share a scale. Empty for all of an output's. */
  groups: number[];
  /** Into whole words, with the shape stored beside them. */
  isPacked: boolean;
}

export interface Storage {
  table: number;
  precision: string | null;
  formats: StorageFormat[];
  /** The size of the dense model's ordinary file. */
  before: number;
  /** What the ordinary file takes beyond the "dense" format. */
  header: number;
  /** For each tensor of the table's structure. */
  itemBytes: number[];
  coding: Coding | null;
}

/** The values that a layer's weights are rounded to, under a typical scale. */
export interface Grid {
  layer: number;
  precision: string;
  levels: number[];
  sentence: string;
}

export interface Notes {
  rounding: string[];
  export: Record<Format, string | null>;
  refused: Format[];
}

/** A length, and the rows of the groups on it with their places per unit. */
export type Side = [length: number, groups: [row: number, places: number][]];

/** A tensor that loses channels. `columns` counts the values of one output. */
export interface Shrinking {
  size: number;
  isParameter: boolean;
  sides: Side[];
  columns: number;
  columnSides: Side[];
}

/** Under width or depth, a row is a coupled group. It counts in the weights of its first layer. */
export interface Structure {
  unit: string;
  unitSizes: number[];
  members: string[][];
  blocks: (string | null)[];
  tensors: Shrinking[];
}

export interface TablePayload {
  id: number;
  /** It comes from a sample of a large model, whose exact ranking is not there yet. */
  isEstimate: boolean;
  options: Options;
  choices: Record<"score" | "allocation" | "pattern", Choice[]>;
  missed: { what: string; layers: string[] };
  nearlyEmpty: number;
  /** How much of the model stays dense and why, if that is much. */
  leftOut: string | null;
  /** The layers in which this pattern removes whole results of the model, such as classes. */
  outputRows: number[];
  layers: SelectedLayer[];
  dense: DenseLayer[];
  structure: Structure | null;
  counts: DataView;
}

/** The counts at targets that lie between stops. */
export interface Exact {
  table: number;
  sparsity: number;
  pins: Pins;
  counts: number[];
  cut: { row: number; value: DataView } | null;
}

export interface LayerPayload {
  id: number;
  table: number;
  name: string;
  shape: number[];
  transposed: boolean;
  /** The first axis counts experts, which are drawn as one tall matrix. */
  stacked: boolean;
  /** Every weight that is zero has a rank below this. */
  zerosBelow: number;
  outputs: number;
  inputs: number;
  kernel: number;
  colourLimit: number;
  edges: number[];
  bins: number[];
  tails: [boolean, boolean];
  prunedPerBin: DataView;
  cuts: DataView;
}

export interface Window {
  top: number;
  left: number;
  rows: number;
  columns: number;
}

/** With values: one rank per weight. Without: some quantiles of the ranks in each cell. */
export interface Tile extends Window {
  layer: number;
  cellRows: number;
  cellColumns: number;
  ranks: DataView;
  values: DataView | null;
}

export type Points = [sparsity: number, value: number | null][];

export interface Repaired {
  /** The unpinned layers' sparsity, and then each pin's. */
  levels: number[];
  value: number | null;
  error: number | null;
  /** The relative error of each layer's outputs, and why it was left as masked if it was. */
  layers: Record<string, [before: number | null, after: number | null, reason: string]>;
  warnings: string[];
}

export type Against = "size" | "speed";

export interface Result {
  id: number;
  label: string;
  isDense: boolean;
  /** False before any search has set one. */
  keepsBound: boolean;
  format: Format;
  bytes: number;
  speed: number | null;
  spread: number | null;
  seconds: number | null;
  metric: number | null;
  error: number | null;
  /** How many examples a search measured it on, if that was not all of them. */
  partOfExamples: number | null;
  /** Whether no other result beats it on both that and the metric. */
  best: Record<Against, boolean>;
}

export interface Results {
  rows: Result[];
  bound: number | null;
  /** Where the chart ends, if some loss or perplexity is far beyond the dense one. */
  worstShown: number | null;
}

export interface Curve {
  table: number;
  pins: Pins;
  precision: string | null;
  /** The results that the sliders can reach. */
  results: { levels: number[]; repair: boolean; onnx: boolean; id: number }[];
  points: Points;
  /** The points' standard errors, and the dense model's figure, where examples give them. */
  errors: Points;
  dense: number | null;
  /** Measured while the pins were short of their targets, by the unpinned layers' sparsity and then each pin's. */
  midway: [levels: number[], value: number | null][];
  repairs: Repaired[];
  speeds: { levels: number[]; speed: number; spread: number; seconds: number }[];
  paused: boolean;
}

export interface KeptCurve {
  id: number;
  label: string;
  colour: number;
  points: Points;
}

export interface RemainsPayload {
  table: number;
  /** Each layer's share of all the weight energy. */
  weights: number[];
  units: number;
  energyLost: DataView;
  dead: DataView;
}

export interface Macs {
  table: number;
  total: number;
  perWeight: number[];
  /** For each tensor of the table's structure. */
  perTensor: number[];
}

export interface Sensitivity {
  method: [score: string, pattern: string, seed: number];
  measure: string;
  levels: number[];
  layers: [name: string, values: (number | null)[]][];
}

export interface EarlierResults {
  name: string;
  metric: Metric;
  results: Results;
}

export interface Found {
  sparsity: number;
  metric: number | null;
  bytes: number;
  format: Format;
}

export interface Written {
  kind: "export" | "report";
  path: string;
  model: string;
  label: string;
  /** Null if this model has not been measured. */
  quality: { metric: Metric; value: number | null; error: number | null; dense: number | null } | null;
  warnings: string[];
  at: number;
}

/** One held-out example. The answers are the dense model's, and then each other's. */
export interface Case {
  text: string;
  /** A JPEG in base64. */
  picture: string | null;
  label: string | null;
  answers: string[];
  right: boolean[];
}

export type Comparison =
  | { kind: "writing"; prompt: string; texts: string[] }
  | { kind: "cases"; summary: string; cases: Case[] }
  | { kind: "failed"; summary: string };

export interface Predictions {
  table: number;
  /** The unpinned layers' sparsity, and then each pin's. */
  levels: number[];
  precision: string | null;
  asked: string;
  comparison: Comparison;
}

export interface Traits extends BaseTraits {
  _curve: Curve | null;
  _kept: KeptCurve[] | null;
  _remains: RemainsPayload | null;
  _macs: Macs | null;
  _sensitivity: Sensitivity | null;
  _found: Found | null;
  /** The last few exports and reports. */
  _written: Written[] | null;
  /** As Python, what opens another Explorer on this model and task. Null if no code does. */
  _arguments: string[] | null;
  /** Sentences on what the last search for the best model found. */
  _best: string[] | null;
  _notes: Notes | null;
  _storage: Storage;
  _grid: Grid | null;
  _results: Results | null;
  /** Those from before the examples, the model or its weights were changed. */
  _earlier: EarlierResults[] | null;
  _format: Format;
  _predictions: Predictions | null;
  _tab: "masks" | "outputs" | "results";
  _prompt: string;
  _companions: Record<string, string> | null;
  sparsity: number;
  step: number | null;
  layer: string;
  stale: boolean;
  _options: Options;
  _viewport: { layer: number; window: Window } | null;
  _model: ModelFacts;
  _table: TablePayload;
  _exact: Exact | null;
  _layer: LayerPayload | null;
  _overview: Tile | null;
  _detail: Tile | null;
}

export type ExplorerView = View<Traits>;

export function changeOptions(view: ExplorerView, changes: Partial<Options>): void {
  view.set({ _options: { ...view.get("_options"), ...changes } });
}
