// Written by `make bundles` from sparsewidgets.widgets.scaler_lab.protocol, which explains the fields.
export type Settings = Record<string, unknown>;
export type Kind = "u1" | "f4" | "f8";
export interface Column { kind: "u1" | "f4" | "f8"; data: DataView }
export interface Template { title: string; body: string; tone: "fine" | "trouble" }
export interface Finding { kind: string; text: string; advice: string }
export interface Memory { saved: number | null; master: number | null }
export interface Spectra { kinds: Array<string>; first: number; width: number; bins: number; heights: Column; row: Column; octaves: Column }
export interface Other { label: string; columns: Record<string, Column> }
export interface History { columns: Record<string, Column>; numbered: boolean; scaled: boolean; skips: boolean; live: boolean; origins: Array<string>; curves: Record<string, Record<string, Column>>; window: number; format: string; limits: Array<number>; templates: Array<Template>; findings: Array<Finding>; verdict: Finding; memory: Memory | null; spectra: Spectra | null; others: Array<Other> }
export interface Layers { name: string; format: string; limits: Array<number>; ceiling: number; scales: Array<number>; own: number; safe: Array<number> | null; outlook: string; events: Array<string>; first: Array<number>; forward: number; modules: Array<string>; tensors: Array<string>; types: Array<string>; columns: Record<string, Column> }
export interface Replayable { rules: string; allRules: Array<string>; format: string; formats: Array<string>; settings: Record<string, number | boolean>; fixed: Array<string>; compare: Array<string>; code: string }
export interface Controls { revision: number; scenario: string; scenarios: Array<string>; about: string; series: string; allSeries: Array<string>; format: string | null; formats: Array<string>; hasLayers: boolean; unread: boolean; replayable: Replayable | null }
export interface Outputs { _controls?: Controls; _run?: History | null; _layers?: Layers | null; _inspector?: string | null }
export interface OnScreen { revision: number }
export interface Change { name: string; value: unknown }
export interface Inspect { name: string; row: number }
export interface OpenLog { path: string }
