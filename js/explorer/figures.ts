// What the present state prunes, looked up in the table.

import { inflate } from "../shared/binary";
import { LAST_STOP, nearestStop, sparsityAt } from "./schedule";
import type { Curve, Exact, Options, RemainsPayload, Repaired, TablePayload } from "./types";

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

export async function decodeTable(payload: TablePayload): Promise<Table> {
  const { layers } = payload;
  const rows = new Map(layers.map((layer, row) => [layer.name, row]));
  const total = layers.reduce((sum, layer, row) => sum + layer.size / unitSize(payload, row), 0);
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
}

export interface Inputs {
  options: Options;
  sparsity: number;
  step: number | null;
  exact: Exact | null;
  remains: Remains | null;
  curve: Curve | null;
}

function tableKey({ score, allocation, pattern, seed, pins, include, exclude }: Options): string {
  return JSON.stringify([score, allocation, pattern, seed, pins.map(([name]) => name), include, exclude]);
}

export function lookUp(table: Table, { options, sparsity, step, exact, remains, curve }: Inputs): Figures {
  const { length } = table.layers;
  const [pins, exactPins] = [new Map(options.pins), new Map(exact?.pins)];
  const pinsNow = options.pins.map(([, pin]) => sparsityAt(options.schedule, step, pin));
  const levels = [sparsityAt(options.schedule, step, sparsity), ...pinsNow];
  const ownCurve =
    curve?.table === table.id && String(curve.pins) === String(options.pins) && curve.precision === options.precision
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
    figures.pruned += figures.counts[row] / unitSize(table, row);
  });
  return figures;
}

/** The number of the result that was measured for the state on screen, in one runtime. */
export function resultId({ curve, levels }: Figures, repair: boolean, runtime: string): number | undefined {
  return curve?.results.find(
    (each) => each.repair === repair && each.runtime === runtime && String(each.levels) === String(levels),
  )?.id;
}

/** Whether a minor figure has its turn in this frame. Laying out text is most of what a frame costs. */
export type Due = (slot: number) => boolean;

/** One part of the Explorer. */
export interface Panel {
  element: HTMLElement;
  paint(figures: Figures, due: Due): void;
}
