// What only the browser needs, beside the kernel's payloads.

import type { BaseTraits, Sent, View } from "../shared/view";
import type { ModelFacts, Options, Outputs, Result, Storage, Table, Viewport } from "./protocol";

export type * from "./protocol";
export type {
  Layer as LayerPayload,
  Rectangle as Window,
  Remains as RemainsPayload,
  Table as TablePayload,
} from "./protocol";

export type Method = Pick<Options, "score" | "allocation">;
export type Suited = ModelFacts["suited"];
export type Against = "size" | "speed";

export interface Traits extends BaseTraits, Sent<Outputs> {
  sparsity: number;
  step: number | null;
  layer: string;
  stale: boolean;
  _options: Options;
  _format: Result["format"];
  _tab: "shape" | "masks" | "outputs" | "results";
  _goal: "smaller" | "faster";
  _prompt: string;
  _trained: number | null;
  _wants_estimate: boolean;
  _viewport: Viewport | null;
  // These outputs are there from the start.
  _model: ModelFacts;
  _table: Table;
  _storage: Storage;
}

export type ExplorerView = View<Traits>;

export function isRunning(view: ExplorerView, lane: string): boolean {
  return Boolean(view.get("_progress")?.some((job) => job.lane === lane));
}

export function changeOptions(view: ExplorerView, changes: Partial<Options>): void {
  view.set({ _options: { ...view.get("_options"), ...changes } });
}
