import type { BaseTraits, View } from "../shared/view";

export type Kind = "scalars" | "histograms" | "text";

export interface Numbers {
  wide: boolean;
  data: DataView;
}

export interface RowsPayload {
  steps: Numbers;
  values?: Numbers;
  shapes?: Numbers;
  texts?: string[];
}

/** Its first rows stand in the base, and the rest here. */
export interface SeriesPayload {
  run: string;
  jumps?: boolean;
  base: { place: number; rows: number } | null;
  rest: RowsPayload;
}

export interface CardPayload {
  kind: Kind;
  tag: string;
  lossScale: boolean;
  series: SeriesPayload[];
}

export interface Facts {
  name: string;
  path: string;
  problems: string[];
  notes: string[];
  tags: number;
  totals: Record<Kind, number>;
  newest: { run: string; step: number } | null;
}

export interface Listing {
  runs: string[];
  tags: [string, Kind][];
  /** Runs, each with the end of its name that another run has too. */
  endings: [string, string][];
}

/** What following would show. Each of `runs` and `tags` is the kernel's choice, and what would become of it. */
export interface Ahead {
  runs: [string[], string[]];
  tags: [string[], string[]];
  facts: Facts;
  cards: CardPayload[];
}

/** What one repaint shows. */
export interface Shown {
  runs: string[];
  tags: string[];
  facts: Facts;
  listing: Listing;
  base: RowsPayload[];
  cards: CardPayload[];
}

export interface Traits extends BaseTraits {
  runs: string[];
  tags: string[];
  smoothing: number;
  log_x: boolean;
  log_y: boolean;
  step: number | null;
  follow: boolean;
  _facts: Facts | null;
  _listing: Listing | null;
  _base: RowsPayload[] | null;
  _cards: CardPayload[] | null;
  _ahead: Ahead | null;
  /** Null where the plain one serves. */
  _ahead_listing: Listing | null;
  _ahead_base: RowsPayload[] | null;
  _opened: { id: string; run: string; tag: string } | null;
}

export type RunView = View<Traits>;

/** One run's records under one tag, in step order. */
export interface Logged {
  run: string;
  /** The end of its name that another run has too. */
  ending?: string;
  /** A loss scale that moves in powers of two. */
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
