// Written by `make bundles` from sparsewidgets.widgets.inspector.protocol, which explains the fields.
export type Span = [number, number];
export interface Format { name: string; smallest: number; normal: number; largest: number }
export interface ModelFacts { name: string; loads: number; isRead: boolean; facts: Array<string>; notes: Array<string>; parameters: number; frozen: number; nonzero: number | null; buffers: number; bytes: Record<string, number>; tensors: number; layers: Array<[string, number]>; macs: number | null; formats: Array<Format> }
export interface Row { kind: "module" | "parameter" | "output"; name: string; label: string; type: string; parent: number; size: number; tiedTo?: string; largest?: number | null; flags?: Record<string, string>; octaves?: number; zeroAt?: number }
export interface Tree { rows: Array<Row>; outlines: DataView; outlineBins: number; octaves: DataView; octaveBins: number; lowestOctave: number }
export interface Counts { span: [number, number]; whole: [number, number]; usual: [number, number]; log: boolean; positive: Array<number>; negative: Array<number>; below: number; above: number; size: number; figures: Record<string, number | null>; flags: Record<string, string>; outside: Array<[number, number]> }
export interface Closeup { name: string; output: boolean; about: Array<string>; counts: Counts | null }
export interface Outputs { _model?: ModelFacts; _tree?: Tree; _closeup?: Closeup | null }
export interface Zoom { name: string; log: boolean; span: [number, number] }
