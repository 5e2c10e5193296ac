// What only the browser needs, beside the kernel's payloads.

import type { BaseTraits, Sent, View } from "../shared/view";
import type { Curves, OnScreen, Outputs, RunCurves, Task } from "./protocol";

export type * from "./protocol";
export type { MaskFrames } from "./protocol";

export interface Traits extends BaseTraits, Sent<Outputs>, OnScreen {
  layer: string;
}

export type Curve = keyof Curves;
export type LabView = View<Traits>;
export type Run = Omit<RunCurves, Curve> & Record<Curve, Float32Array>;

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
