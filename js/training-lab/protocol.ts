// Written by `make bundles` from sparsewidgets.widgets.training_lab.protocol, which explains the fields.
export interface Task { name: string; parameters: number; demo: boolean; metric: string | null; percent: boolean; methods: Record<string, string>; maxSteps: number; lossWindow: number }
export interface Settings { about: string; code: string; planned: [Array<number>, Array<number>]; layers: Array<string> }
export interface Curves { x: DataView; loss: DataView; sparsity: DataView; everActive: DataView; metricX: DataView; metric: DataView }
export interface RunCurves { x: DataView; loss: DataView; sparsity: DataView; everActive: DataView; metricX: DataView; metric: DataView; name: string; colour: number; state: string; chosen: boolean; steps: number; notes: Array<string> }
export interface MaskFrames { run: string; layer: string; whole: Array<number>; shown: Array<number>; steps: Array<number>; counts: Array<Array<number>>; changes: DataView }
export interface Outputs { _task?: Task; _settings?: Settings; _runs?: Array<RunCurves>; _frames?: MaskFrames | null; _handed_back?: Record<string, number> }
export interface OnScreen { method: string; sparsity: number; seed: number; steps: number; learning_rate: number }
export interface Click { state: OnScreen }
export interface Choose { run: string }
