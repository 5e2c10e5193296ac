// Written by `make bundles` from sparsewidgets.widgets.explorer.protocol, which explains the fields.
export interface Writing { kind: "writing"; prompt: string; texts: Array<string> }
export interface Hit { text: string; right: boolean }
export interface Piece { text: string; tag: string | null; right: boolean }
export interface Case { text: string; picture: string | null; label: string | null; answers: Array<string>; right: Array<boolean>; hits: Array<Array<Hit>> | null; marks: Array<Array<Piece>> | null; labelMarks: Array<Piece> | null }
export interface Cases { kind: "cases"; summary: string; cases: Array<Case> }
export interface Failed { kind: "failed"; summary: string }
export type Comparison = Writing | Cases | Failed;
export type Pins = Array<[string, number]>;
export type Points = Array<[number, number | null]>;
export type Side = [number, Array<[number, number]>];
export interface Schedule { kind: string; start: number; end: number; power: number; initial: number; every: number }
export interface Options { score: string; allocation: string; pattern: string; pins: Array<[string, number]>; include: Array<string>; exclude: Array<string>; schedule: Schedule | null; seed: number; repair: boolean; distill: number; precision: string | null }
export interface Metric { label: string; help: string; note: string; percent: boolean; measured: boolean; higherIsBetter: boolean | null }
export interface ExampleForm { advice: string; samplePath: string; takesText: boolean; hasLabels: boolean; writesOwn: boolean }
export interface ExampleFacts { name: string | null; details: string; form: ExampleForm | null; refusal: string | null }
export interface Target { name: string; label: string; runtime: string; about: string }
export interface Start { format: string; sparsity: number; pattern: string; allocation: string; precision: string | null; include: Array<string> }
export interface Runtime { name: string; refusal: string | null; untimed: string | null; precisions: Array<string>; grids: Record<string, string>; smaller: Start; faster: Start }
export interface Goals { sparse: Options; narrowed: Options; embeddings: Array<string>; runtimes: Array<Runtime> }
export interface ModelFacts { id: number; name: string; parameters: number; dtypes: Array<string>; device: string; structure: string; notes: Array<string>; notices: Array<string>; metric: Metric; hasData: boolean; examples: ExampleFacts; hasOutputs: boolean; targets: Array<Target>; goals: Goals; suited: Record<string, Record<"score" | "allocation", string>>; chats: boolean; prompt: string | null }
export interface Choice { value: string; refusal: string | null }
export interface StorageFormat { name: string; rest: number; whole: Array<number>; least: Array<number>; fixed: Array<number>; perKept: Array<number>; coded: Array<number> }
export interface Coding { bits: number; groups: Array<number>; isPacked: boolean }
export interface Storage { table: number; precision: string | null; formats: Array<StorageFormat>; before: number; header: number; unread: number; itemBytes: Array<number>; coding: Coding | null; isCompactApart: boolean }
export interface Grid { layer: number; precision: string; levels: Array<number>; sentence: string }
export interface Notes { rounding: Array<string>; export: Record<string, string | null>; refused: Array<string>; levels: Array<number>; precision: string | null; bytes: Record<string, number> }
export interface Missed { what: string; layers: Array<string> }
export interface SelectedLayer { name: string; size: number; pin: string | null; nonfinite: number; zeros: number }
export interface DenseLayer { name: string; size: number; reason: string }
export interface Shrinking { size: number; isParameter: boolean; sides: Array<[number, Array<[number, number]>]>; columns: number; columnSides: Array<[number, Array<[number, number]>]> }
export interface Structure { unit: string; units: Array<"head" | "channel" | "block">; unitCounts: Array<number>; multiplications: Array<number> | null; headsPerUnit: Array<number>; headOrders: Array<Array<number>>; unitSizes: Array<number>; members: Array<Array<string>>; blocks: Array<string | null>; tensors: Array<Shrinking> }
export interface Table { id: number; isEstimate: boolean; options: Options; choices: Record<string, Array<Choice>>; missed: Missed; nearlyEmpty: number; leftOut: string | null; outputRows: Array<number>; layers: Array<SelectedLayer>; dense: Array<DenseLayer>; structure: Structure | null; counts: DataView }
export interface Cut { row: number; value: DataView }
export interface Exact { table: number; sparsity: number; pins: Array<[string, number]>; counts: Array<number>; cut: Cut | null }
export interface Layer { id: number; table: number; name: string; shape: Array<number>; transposed: boolean; stacked: boolean; zerosBelow: number; outputs: number; inputs: number; kernel: number; colourLimit: number; edges: Array<number>; bins: Array<number>; tails: Array<boolean>; prunedPerBin: DataView; cuts: DataView }
export interface Rectangle { top: number; left: number; rows: number; columns: number }
export interface Tile { top: number; left: number; rows: number; columns: number; layer: number; cellRows: number; cellColumns: number; ranks: DataView; values: DataView | null }
export interface Repaired { levels: Array<number>; value: number | null; layers: Record<string, [number | null, number | null, string]>; warnings: Array<string> }
export interface Timing { speed: number; spread: number; seconds: number; writes: boolean; where: string; isOnCpu: boolean }
export interface Speed { levels: Array<number>; timing: Timing }
export interface Place { levels: Array<number>; repair: boolean; distill: number; runtime: string; precision: string | null; id: number }
export interface Result { id: number; label: string; isDense: boolean; isTrained: boolean; keepsBound: boolean; format: string; bytes: number; speed: number | null; spread: number | null; timing: Timing | null; metric: number | null; error: number | null; change: number | null; changeError: number | null; answers: Array<string>; partOfExamples: number | null; best: Record<string, boolean> }
export interface Results { rows: Array<Result>; bound: number | null; worstShown: number | null }
export interface EarlierResults { name: string; metric: Metric; results: Results }
export interface DistilledPoint { sparsity: number; steps: number; repair: boolean; value: number | null }
export interface Reached { options: Options; levels: Array<number>; sparsity: number; step: number | null }
export interface Cost { bytes: number; secondsPerStep: number; secondsToPrepare: number; examples: number }
export interface Estimate { model: Reached; cost: Cost | null; refusal: string | null }
export interface TrainingOutcome { model: Reached; before: number | null; after: number | null; sentence: string }
export interface Training { label: string; step: number; bestStep: number; losses: Array<[number, number | null]>; metrics: Array<[number, number | null]>; outcome: TrainingOutcome | null }
export interface Stage { label: string; isBegun: boolean; isPresent: boolean }
export interface Search { stages: Array<Stage>; doing: string; leader: number | null; answer: Array<string> | null; notes: Array<string> }
export interface Curve { table: number; pins: Array<[string, number]>; precision: string | null; repair: boolean; results: Array<Place>; points: Array<[number, number | null]>; dense: number | null; repairs: Array<Repaired>; distilled: Array<DistilledPoint>; speeds: Array<Speed>; denseSpeeds: Record<string, Timing>; paused: boolean }
export interface KeptCurve { id: number; label: string; colour: number; points: Array<[number, number | null]> }
export interface Remains { table: number; weights: Array<number>; units: number; energyLost: DataView; dead: DataView }
export interface Macs { table: number; total: number; perWeight: Array<number>; perTensor: Array<number> }
export interface Sensitivity { method: [string, string, number]; measure: string; levels: Array<number>; layers: Array<[string, Array<number | null>]> }
export interface Found { sparsity: number; metric: number | null; bytes: number; format: string }
export interface WrittenQuality { metric: Metric; value: number | null; error: number | null; dense: number | null; change: number | null; changeError: number | null }
export interface Written { kind: "export" | "trained"; path: string; model: string; label: string; quality: WrittenQuality | null; warnings: Array<string>; at: number }
export interface Predictions { table: number; levels: Array<number>; precision: string | null; repair: boolean; distill: number; asked: string; columns: Array<[string, number]>; comparison: Writing | Cases | Failed }
export interface Outputs { _model?: ModelFacts; _table?: Table; _storage?: Storage; _grid?: Grid | null; _results?: Results; _earlier?: Array<EarlierResults>; _exact?: Exact | null; _layer?: Layer | null; _overview?: Tile | null; _detail?: Tile | null; _curve?: Curve; _kept?: Array<KeptCurve>; _remains?: Remains | null; _macs?: Macs | null; _sensitivity?: Sensitivity | null; _found?: Found | null; _written?: Array<Written>; _arguments?: Array<string> | null; _search?: Search | null; _distilled?: Array<Reached>; _estimate?: Estimate | null; _training?: Training | null; _notes?: Notes; _predictions?: Predictions | null; _companions?: Record<string, string> | null }
export interface Viewport { layer: number; window: Rectangle }
export interface OnScreen { model: number; sparsity: number; options: Options; step: number | null; format: string }
export interface Click { state: OnScreen }
export interface Find { state: OnScreen; goal: "least" | "most" | "size"; value: number; isRelative: boolean; format: string }
export interface Export { state: OnScreen; folder: string; overwrite: boolean; format: string }
export interface ExportTrained { id: number; folder: string; overwrite: boolean; format: string; precision: string | null }
export interface FindBest { state: OnScreen; goal: "size" | "speed"; bound: number | null; within: number | null; higherIsBetter: boolean; minutes: number }
export interface Distill { state: OnScreen; steps: number | null; minutes: number | null }
export interface Companion { state: OnScreen; name: "inspector" | "training"; pressed: boolean }
export interface Choose { id: number }
export interface Hold { held: boolean }
export interface Reading { text: string; labels: string; classes: string; encoding: string }
export interface OpenExamples { text: string; labels: string; classes: string; encoding: string; path: string }
