// Written by `make bundles` from sparsewidgets.widgets.run_viewer.protocol, which explains the fields.
export type Kind = "scalars" | "histograms" | "text";
export interface Numbers { wide: boolean; data: DataView }
export interface Rows { steps: Numbers; values?: Numbers; shapes?: Numbers; texts?: Array<string> }
export interface PlaceInBase { place: number; rows: number }
export interface Series { run: string; jumps: boolean; base: PlaceInBase | null; rest: Rows }
export interface Card { kind: "scalars" | "histograms" | "text"; tag: string; lossScale: boolean; series: Array<Series> }
export interface Newest { run: string; step: number }
export interface Facts { name: string; path: string; problems: Array<string>; notes: Array<string>; tags: number; totals: Record<"scalars" | "histograms" | "text", number>; newest: Newest | null }
export interface Listing { runs: Array<string>; tags: Array<[string, "scalars" | "histograms" | "text"]>; endings: Array<[string, string]> }
export interface OpenedLab { id: string; run: string; tag: string }
export interface Ahead { runs: [Array<string>, Array<string>]; tags: [Array<string>, Array<string>]; facts: Facts; cards: Array<Card> }
export interface Outputs { _facts?: Facts; _listing?: Listing; _base?: Array<Rows>; _cards?: Array<Card>; _ahead?: Ahead | null; _ahead_listing?: Listing | null; _ahead_base?: Array<Rows> | null; _opened?: OpenedLab | null }
export interface OpenLab { run: string; tag: string }
