// Which models have been distilled. A recipe's `distill` belongs to one stop, so it follows the controls from there.

import { isNarrowing } from "./patterns";
import { sparsityAt } from "./schedule";
import type { ExplorerView, Options, Reached, Traits } from "./types";

export type Controls = Pick<Traits, "sparsity" | "step" | "_options">;

export function controlsOf(view: ExplorerView): Controls {
  return { sparsity: view.get("sparsity"), step: view.get("step"), _options: view.get("_options") };
}

/** Equal for controls that give the same model to train. Rounding comes afterwards, that of embeddings too. */
function keyOf(options: Options, levels: number[], embeddings: string[]): string {
  const { score, allocation, pattern, seed, pins, exclude, repair } = options;
  const include = options.include.filter((name) => !(isNarrowing(pattern) && embeddings.includes(name)));
  return JSON.stringify([
    score,
    allocation,
    pattern,
    seed,
    pins.map(([name]) => name),
    include,
    exclude,
    repair,
    levels,
  ]);
}

function keyAt({ sparsity, step, _options }: Controls, embeddings: string[]): string {
  const targets = [sparsity, ..._options.pins.map(([, pin]) => pin)];
  const levels = targets.map((each) => sparsityAt(_options.schedule, step, each));
  return keyOf(_options, levels, embeddings);
}

/** Whether the controls stand where that model does, be it distilled or not. */
export function isAt(model: Reached, controls: Controls, embeddings: string[]): boolean {
  return keyOf(model.options, model.levels, embeddings) === keyAt(controls, embeddings);
}

/** The steps of the distilled models that stand where the controls do, with the one that was shown last at the end. */
export function stepsAt(held: Reached[], controls: Controls, embeddings: string[]): number[] {
  return held.filter((each) => isAt(each, controls, embeddings)).map((each) => each.options.distill);
}

export function stepsHere(view: ExplorerView): number[] {
  return stepsAt(view.get("_distilled") ?? [], controlsOf(view), view.get("_model").goals.embeddings);
}

/** The steps of the model that the figures are of: the recipe's, unless they have not been run. */
export function stepsShown(view: ExplorerView): number {
  const { distill } = view.get("_options");
  return distill && stepsHere(view).includes(distill) ? distill : 0;
}

export function awaitsDistillation(view: ExplorerView): boolean {
  return view.get("_options").distill !== stepsShown(view);
}

/** A move to another model takes up its distillation, or else drops `distill`. So a drag never asks for training. */
export function following(before: Controls, changes: Partial<Controls>, held: Reached[], embeddings: string[]) {
  const after = { ...before, ...changes };
  const isChosen = after._options.distill !== before._options.distill;
  if (isChosen || !(held.length || after._options.distill)) return {};
  if (keyAt(before, embeddings) === keyAt(after, embeddings)) return {};
  const distill = stepsAt(held, after, embeddings).at(-1) ?? 0;
  return distill === after._options.distill ? {} : { _options: { ...after._options, distill } };
}

export function followDistilled(view: ExplorerView): void {
  view.amend = (changes) => ({
    ...changes,
    ...following(controlsOf(view), changes, view.get("_distilled") ?? [], view.get("_model").goals.embeddings),
  });
}
