// What only the browser needs, beside the kernel's payloads.

import type { BaseTraits, Sent, View } from "../shared/view";
import type { Card as CardPayload, Facts, Listing, Outputs, Rows as RowsPayload } from "./protocol";

export type * from "./protocol";
export type { Series as SeriesPayload } from "./protocol";
export type { CardPayload, RowsPayload };

/** What one repaint shows. */
export interface Shown {
  runs: string[];
  tags: string[];
  facts: Facts;
  listing: Listing;
  base: RowsPayload[];
  cards: CardPayload[];
}

export interface Traits extends BaseTraits, Sent<Outputs> {
  runs: string[];
  tags: string[];
  smoothing: number;
  log_x: boolean;
  log_y: boolean;
  step: number | null;
  follow: boolean;
}

export type RunView = View<Traits>;

/** One run's records under one tag, in step order. */
export interface Logged {
  run: string;
  ending?: string;
  jumps?: boolean;
  steps: Float64Array;
  values: Float64Array;
  shapes: Float64Array;
  texts: string[];
}

export interface Card {
  element: HTMLElement;
  paint(series: readonly Logged[], colours: ReadonlyMap<string, number>): void;
  close?(): void;
}
