// What only the browser needs, beside the kernel's payloads.

import type { BaseTraits, Sent, View } from "../shared/view";
import type { Outputs, Row, Zoom } from "./protocol";

export type * from "./protocol";
export type { Tree as TreePayload } from "./protocol";

export const FLAGS = { nonfinite: "NaN or ∞", dead: "dead units", outliers: "outliers" } as const;
export type Flag = keyof typeof FLAGS;
export type Flags = Partial<Record<Flag, string>>;

export interface Traits extends BaseTraits, Sent<Outputs> {
  layer: string | null;
  activation: string | null;
  bins: number;
  log_values: boolean;
  log_counts: boolean;
  limits: string | null;
  stale: boolean;
  _zoom: Zoom | null;
}

export type InspectorView = View<Traits>;

export function choose(view: InspectorView, row: Row): void {
  if (row.kind === "output") view.set({ activation: row.name });
  if (row.kind === "parameter") view.set({ layer: row.tiedTo ?? row.name, activation: null });
}

/** The test reads the traits once, since it runs over thousands of rows. */
export function chosenTest(view: InspectorView): (row: Row) => boolean {
  const activation = view.get("activation");
  const [kind, name] = activation ? ["output", activation] : ["parameter", view.get("layer")];
  return (row) => row.name === name && row.kind === kind;
}
