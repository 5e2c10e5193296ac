// What the present state prunes, looked up in the table.

import { inflate } from "../shared/binary";
import { LAST_STOP, nearestStop, sparsityAt } from "./schedule";
import type {
  Curve,
  Exact,
  Options,
  Place,
  RemainsPayload,
  Repaired,
  Result,
  Results,
  Shrinking,
  Side,
  TablePayload,
} from "./types";

const STOPS = LAST_STOP + 1;

export interface Table extends Omit<TablePayload, "counts"> {
  /** Stops × layers, so that one frame reads one run of memory. */
  counts: Float64Array;
  rows: Map<string, number>;
  total: number;
  zeros: number;
}

export interface Remains extends Omit<RemainsPayload, "energyLost" | "dead"> {
  energyLost: Float64Array;
  dead: Float64Array;
}

async function risingTable(packed: DataView): Promise<Float64Array> {
  const planes = await inflate(packed);
  const cells = planes.length / 4;
  const [values, rows] = [new Float64Array(cells), cells / STOPS];
  for (let row = 0, at = 0; row < rows; row++) {
    for (let stop = 0, sum = 0; stop < STOPS; stop++, at++) {
      sum += planes[at] + 256 * (planes[at + cells] + 256 * (planes[at + 2 * cells] + 256 * planes[at + 3 * cells]));
      values[stop * rows + row] = sum;
    }
  }
  return values;
}

/** The weights in what sparsity counts: one, or those of a channel or a block. */
export function unitSize({ structure }: Pick<TablePayload, "structure">, row: number): number {
  return structure?.unitSizes[row] ?? 1;
}

/** How many weights, heads, channels or blocks a row has in the dense model. */
export function unitsOf(table: Pick<TablePayload, "structure" | "layers">, row: number): number {
  return table.structure?.unitCounts[row] ?? table.layers[row].size;
}

export function unitsKept({ table, counts }: Figures, row: number): number {
  return unitsOf(table, row) - counts[row] / unitSize(table, row);
}

/** What one unit stands for in the counts on screen: under grouped queries, several heads. */
export function perUnit({ structure }: Pick<TablePayload, "structure">, row: number): number {
  return structure?.headsPerUnit[row] ?? 1;
}

export function left({ table, counts }: Figures, whole: number, sides: Side[]): number {
  return sides.reduce((size, [length, groups]) => {
    const gone = groups.reduce((places, [row, each]) => places + (each * counts[row]) / unitSize(table, row), 0);
    return (size / length) * (length - gone);
  }, whole);
}

/** What a narrowed model loses, with each value of a tensor counting as `worth` says. */
export function lost(figures: Figures, worth: (tensor: Shrinking, index: number) => number): number {
  return (figures.table.structure?.tensors ?? []).reduce(
    (sum, tensor, index) => sum + (tensor.size - left(figures, tensor.size, tensor.sides)) * worth(tensor, index),
    0,
  );
}

export async function decodeTable(payload: TablePayload): Promise<Table> {
  const { layers } = payload;
  const rows = new Map(layers.map((layer, row) => [layer.name, row]));
  const total =
    payload.structure?.multiplications?.reduce((sum, each) => sum + each, 0) ??
    layers.reduce((sum, _, row) => sum + unitsOf(payload, row) * perUnit(payload, row), 0);
  const zeros = payload.structure ? 0 : layers.reduce((sum, layer) => sum + layer.zeros, 0);
  return { ...payload, counts: await risingTable(payload.counts), rows, total, zeros };
}

export async function decodeRemains(payload: RemainsPayload): Promise<Remains> {
  return { ...payload, energyLost: await risingTable(payload.energyLost), dead: await risingTable(payload.dead) };
}

export interface Figures {
  table: Table;
  /** Per layer: the weights pruned, the stop that is nearest, and the sparsity of its pin. */
  counts: Float64Array;
  stops: Uint16Array;
  pins: (number | null)[];
  /** The rows whose count is that of a target between stops. */
  between: Set<number>;
  pruned: number;
  /** What the schedule asks of the unpinned layers now. */
  requested: number;
  /** The table is an estimate, or a target lies between stops and its exact counts have not come yet. */
  approximate: boolean;
  /** The options need another table, which has not come yet. */
  pending: boolean;
  /** The pins' sparsities now, while the schedule keeps any of them short of its target. */
  rampingPins: number[] | null;
  /** Null until they have been measured for this table and these pins. */
  remains: Remains | null;
  curve: Curve | null;
  /** The unpinned layers' sparsity now, and then each pin's. */
  levels: number[];
  /** What repair did at these levels, if the recipe uses it and it has been worked out. */
  repaired: Repaired | null;
  /** The steps of distillation behind the model that the figures are of. */
  distill: number;
}

export interface Inputs {
  options: Options;
  sparsity: number;
  step: number | null;
  exact: Exact | null;
  remains: Remains | null;
  curve: Curve | null;
  distill: number;
}

function tableKey({ score, allocation, pattern, seed, pins, include, exclude }: Options): string {
  return JSON.stringify([score, allocation, pattern, seed, pins.map(([name]) => name), include, exclude]);
}

export function lookUp(table: Table, { options, sparsity, step, exact, remains, curve, distill }: Inputs): Figures {
  const { length } = table.layers;
  const [pins, exactPins] = [new Map(options.pins), new Map(exact?.pins)];
  const pinsNow = options.pins.map(([, pin]) => sparsityAt(options.schedule, step, pin));
  const levels = [sparsityAt(options.schedule, step, sparsity), ...pinsNow];
  const ownCurve =
    curve?.table === table.id &&
    String(curve.pins) === String(options.pins) &&
    curve.precision === options.precision &&
    (!table.structure || curve.repair === options.repair)
      ? curve
      : null;
  const figures: Figures = {
    table,
    counts: new Float64Array(length),
    stops: new Uint16Array(length),
    pins: table.layers.map(({ name, pin }) => pins.get(name) ?? (pin === null ? null : (pins.get(pin) ?? null))),
    between: new Set(),
    pruned: 0,
    requested: levels[0],
    approximate: table.isEstimate,
    pending: tableKey(options) !== tableKey(table.options),
    rampingPins: pinsNow.some((pin, at) => pin !== options.pins[at][1]) ? pinsNow : null,
    remains: remains?.table === table.id ? remains : null,
    curve: ownCurve,
    distill,
    levels,
    repaired: (options.repair && ownCurve?.repairs.find((each) => String(each.levels) === String(levels))) || null,
  };
  table.layers.forEach((layer, row) => {
    const pin = figures.pins[row];
    const now = pin === null ? figures.requested : sparsityAt(options.schedule, step, pin);
    const stop = nearestStop(now);
    figures.stops[row] = stop;
    figures.counts[row] = table.counts[stop * length + row];
    if (stop / LAST_STOP !== now) {
      if (exact?.table === table.id && now === (layer.pin === null ? exact.sparsity : exactPins.get(layer.pin))) {
        figures.counts[row] = exact.counts[row];
        figures.between.add(row);
      } else figures.approximate = true;
    }
    figures.pruned += (figures.counts[row] / unitSize(table, row)) * perUnit(table, row);
  });
  const multiplications = table.structure?.multiplications;
  if (multiplications) figures.pruned = lost(figures, (tensor, index) => multiplications[index] / tensor.size);
  return figures;
}

type Where = Pick<Place, "repair" | "runtime" | "precision">;

/** The number of the result that was measured at the sliders' place. */
export function resultId(
  { curve, levels, distill }: Figures,
  { repair, runtime, precision }: Where,
): number | undefined {
  return curve?.results.find(
    (each) =>
      each.repair === repair &&
      each.distill === distill &&
      each.runtime === runtime &&
      each.precision === precision &&
      String(each.levels) === String(levels),
  )?.id;
}

/** That result, once it has been measured on all the held-out examples. */
export function resultOf(results: Results | null, figures: Figures, where: Where): Result | undefined {
  const id = resultId(figures, where);
  return id === undefined ? undefined : results?.rows.find((each) => each.id === id && !each.partOfExamples);
}

/** Whether a minor figure has its turn in this frame. Laying out text is most of what a frame costs. */
export type Due = (slot: number) => boolean;

/** One part of the Explorer. */
export interface Panel {
  element: HTMLElement;
  paint(figures: Figures, due: Due): void;
}
