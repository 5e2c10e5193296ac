// Written by `make bundles` from sparsewidgets.widgets.common.messages, which explains the fields.
export interface Cancel { lane: string }
export interface Sighting { view: string }
export interface Poll { since: number }
export interface Announce { widget: string }
export interface Progress { lane: string; label: string; done: number | null }
export interface Problem { text: string; at: number }
export interface Exported { run: string; command: string; at: number }
export interface Shared { path: string; bytes: number; at: number }
export interface Status { _progress?: Array<Progress> | null; _error?: Problem | null; _observed?: boolean; _exported?: Exported | null; _shared?: Shared | null; _is_page?: boolean }
