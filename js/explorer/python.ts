// The state as a line of Python. Defaults are left out.

import { pythonString } from "../shared/code-line";
import { DEFAULTS, sparsityAt } from "./schedule";
import type { Options, Pins, Schedule } from "./types";

/** What `sw.Recipe` takes where it is told nothing. */
function defaults({ pattern, score }: Options) {
  const hasHeads = /^(structured|heads)(:|$)/.test(pattern);
  return {
    score: hasHeads ? "obs" : "magnitude",
    allocation: hasHeads ? "measured" : "uniform",
    pattern: "unstructured",
    repair: hasHeads || (score === "obs" && pattern !== "depth"),
  };
}

function scheduleCode(schedule: Schedule): string {
  const changed = (Object.keys(DEFAULTS) as (keyof typeof DEFAULTS)[]).filter((key) => schedule[key] !== DEFAULTS[key]);
  const parts = [
    pythonString(schedule.kind),
    schedule.start,
    schedule.end,
    ...changed.map((key) => `${key}=${schedule[key]}`),
  ];
  return `sw.Schedule(${parts.join(", ")})`;
}

function recipeCode(sparsity: number, options: Options): string {
  const [parts, usual] = [[`sparsity=${sparsity}`], defaults(options)];
  for (const key of ["score", "allocation", "pattern"] as const) {
    if (options[key] !== usual[key]) parts.push(`${key}=${pythonString(options[key])}`);
  }
  const pins = options.pins.map(([name, value]) => `${pythonString(name)}: ${value}`);
  if (pins.length) parts.push(`pins={${pins.join(", ")}}`);
  for (const key of ["include", "exclude"] as const) {
    if (options[key].length) parts.push(`${key}=[${options[key].map(pythonString).join(", ")}]`);
  }
  if (options.schedule) parts.push(`schedule=${scheduleCode(options.schedule)}`);
  if (options.seed) parts.push(`seed=${options.seed}`);
  if (options.repair !== usual.repair) parts.push(`repair=${options.repair ? "True" : "False"}`);
  if (options.distill) parts.push(`distill=${options.distill}`);
  if (options.precision) parts.push(`precision=${pythonString(options.precision)}`);
  return `sw.Recipe(${parts.join(", ")})`;
}

/** `source` has the arguments that open another Explorer on the same model, or is null if no code does. */
export function stateCode(sparsity: number, options: Options, step: number | null, source: string[] | null): string {
  const { schedule } = options;
  if (!schedule || step === null || step >= schedule.end) return recipeCode(sparsity, options);
  // A recipe has no step, so it takes the Explorer to come back to one.
  if (source)
    return `sw.Explorer(${[...source, `recipe=${recipeCode(sparsity, options)}`, `step=${step}`].join(", ")})`;
  const pins: Pins = options.pins.map(([name, pin]) => [name, sparsityAt(schedule, step, pin)]);
  return recipeCode(sparsityAt(schedule, step, sparsity), { ...options, pins, schedule: null });
}
