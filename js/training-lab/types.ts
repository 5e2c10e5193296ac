// What sparsewidgets/widgets/training_lab/protocol.py declares.

import type { BaseTraits, View } from "../shared/view";

export interface Task {
  name: string;
  parameters: number;
  demo: boolean;
  /** The name of what `evaluate` returns, if there is such a function. */
  metric: string | null;
  percent: boolean;
  /** From each method's name in Python to its label. */
  methods: Record<string, string>;
  maxSteps: number;
  lossWindow: number;
}

export type Curve = "x" | "loss" | "sparsity" | "everActive" | "metricX" | "metric";

export interface RunFacts {
  name: string;
  colour: number;
  state: "waiting" | "running" | "paused" | "done" | "stopped";
  /** Whether the controls show its settings. */
  chosen: boolean;
  steps: number;
  notes: string[];
}

export interface FilmPayload {
  run: string;
  layer: string;
  /** Rows and columns, of the layer and of the corner of it that is shown. */
  whole: [number, number];
  shown: [number, number];
  steps: number[];
  /** Per frame, over the whole layer: active, dropped and grown. */
  counts: [number, number, number][];
  /** Deflated. Per frame, a bit for each shown weight that differs from the frame before. */
  changes: DataView;
}

export interface Traits extends BaseTraits {
  method: string;
  sparsity: number;
  seed: number;
  steps: number;
  learning_rate: number;
  layer: string;
  _task: Task | null;
  /** `planned` holds steps, and the sparsity that the settings ask for at each. */
  _settings: { about: string; code: string; layers: string[]; planned: [number[], number[]] } | null;
  _runs: (RunFacts & Record<Curve, DataView>)[] | null;
  _film: FilmPayload | null;
}

export type LabView = View<Traits>;
export type Run = RunFacts & Record<Curve, Float32Array>;

/** What one repaint shows. */
export interface Moment {
  task: Task;
  runs: Run[];
  chosen: Run | undefined;
  /** The step that is scrubbed to. Null follows the newest. */
  cursor: number | null;
  /** The last step of the longest run so far. */
  reached: number;
}

export interface Panel {
  element: HTMLElement;
  paint(moment: Moment): void;
}
