import { h, isolated, setText, show } from "../shared/dom";
import { count, countIn, decimal, percent } from "../shared/format";
import { tile } from "../shared/tiles";
import {
  deadChannels,
  energyKept,
  errorText,
  macsLeft,
  metricText,
  parametersLost,
  prefixed,
  storedBytes,
  valueAt,
} from "./costs";
import { chosenTarget, TORCH } from "./exporter";
import { type Figures, type Panel, resultId } from "./figures";
import type { ExplorerView, Metric, Result } from "./types";

const STORAGE =
  "The weights that Export writes, in the format that is chosen there. Only the compact one leaves zeros out.";
const FILE_NAMES: Record<string, string> = { safetensors: "File size", compact: "Compact file" };
const COMPACT_IS_WORTH_IT = 0.98;
const SPEED =
  "How many times faster than the dense model in torch it runs on your batch: the median of five turns each, ± half their range. Zeros alone gain nothing.";
const SAVINGS = {
  dense: "Every weight is stored, zeros too. An ordinary checkpoint takes this and a small header.",
  bitmask: "The kept weights, and one bit for each weight of a pruned layer. The compact export has this size.",
  CSR: "The kept weights, each with a 4-byte column index, and a 4-byte start for each row.",
  "2:4": "Half the weights, each with a 2-bit position. It needs the 2:4 pattern.",
  "energy kept":
    "The share of the sum of squared weights that stays. That is not quality: a broken model can keep most.",
  "dead channels": "Outputs that have no weight left.",
};

function saving(name: string, help: string) {
  const value = h("output", { "aria-label": name[0].toUpperCase() + name.slice(1), "aria-live": "off" });
  const element = isolated("sw-saving", h("span", { class: "sw-muted" }, `${name} `), value);
  element.title = help;
  return { element, set: (text: string) => setText(value, text) };
}

function energy(figures: Figures): string {
  const { remains } = figures;
  if (!remains) return "…";
  const kept = remains.weights.reduce((sum, weight, row) => sum + weight * energyKept(figures, remains, row), 0);
  return percent(remains.weights.some(Boolean) ? kept : 1);
}

function beside(metric: Metric, error: number | null, dense: number): string {
  return `${error !== null && Number.isFinite(error) ? `± ${errorText(metric, error)} · ` : ""}dense: ${metricText(metric, dense)}`;
}

function quality(metric: Metric, figures: Figures): [string, string] {
  const { curve, repaired } = figures;
  if (!curve || !repaired) return unrepaired(metric, figures);
  const dense = curve.dense ?? valueAt(curve.points, 0)?.value;
  return [
    metricText(metric, repaired.value ?? Number.NaN),
    dense === undefined ? metric.note : beside(metric, repaired.error, dense),
  ];
}

function unrepaired(metric: Metric, figures: Figures): [string, string] {
  const { curve } = figures;
  const waiting: [string, string] = ["…", curve?.paused ? "not measured" : "measuring"];
  // The curve has the pins at their targets, so it says nothing of a step at which they have not reached them.
  if (figures.rampingPins) {
    const midway = curve?.midway.find(([levels]) => levels.every((level, at) => level === figures.levels[at]));
    return midway ? [metricText(metric, midway[1] ?? Number.NaN), "at this step"] : waiting;
  }
  const found = curve && valueAt(curve.points, figures.requested);
  if (!found) return waiting;
  const figure = (found.measured ? "" : "≈ ") + metricText(metric, found.value);
  if (curve.dense === null) {
    const start = valueAt(curve.points, 0);
    return [figure, start ? `${metricText(metric, start.value)} at 0%` : metric.note];
  }
  const error = curve.errors.find(([at]) => at === figures.requested)?.[1] ?? null;
  return [figure, beside(metric, error, curve.dense)];
}

export function headline(view: ExplorerView, offer: HTMLElement): Panel {
  const sparsity = tile("Sparsity", "The share of the selected weights that is pruned now, pinned layers included.");
  const kept = tile("Parameters kept", "All parameters of the model that are not pruned, dense layers included.");
  const storage = tile("File size", STORAGE);
  const macs = tile("MACs (theoretical)", "Multiplications per sample, if every pruned weight were skipped.");
  const speed = tile("Speed, measured", SPEED);
  const metric = tile("Quality", "");
  const unmeasured = tile("Quality", "Only running the model on examples can tell whether it still does its job.");
  unmeasured.element.classList.add("sw-unmeasured");
  unmeasured.element.lastElementChild?.replaceWith(h("div", {}, offer));
  unmeasured.set("not measured", "");
  unmeasured.element.hidden = true; // so that two tiles never share the name, even before the first frame
  const savings = new Map(Object.entries(SAVINGS).map(([name, help]) => [name, saving(name, help)]));
  const tiles = h(
    "div",
    { class: "sw-tiles" },
    ...[sparsity, kept, storage, macs, speed, metric, unmeasured].map((each) => each.element),
  );
  const line = h(
    "div",
    { class: "sw-savings" },
    h("span", { class: "sw-muted" }, "Stored as:"),
    ...[...savings.values()].map((each) => each.element),
  );

  function result(figures: Figures, runtime: string): Result | undefined {
    const id = resultId(figures, view.get("_options").repair, runtime);
    return view.get("_results")?.rows.find((each) => each.id === id);
  }

  /** Undefined unless the export is for another runtime than torch, and null until its file has been measured. */
  function inOtherRuntime(figures: Figures): Result | null | undefined {
    const { name, runtime } = chosenTarget(view);
    if (runtime === TORCH || !view.get("_model").hasData) return;
    if (view.get("_notes")?.refused.includes(name)) return;
    return result(figures, runtime) ?? null;
  }

  function paintStorage(figures: Figures, about: string): void {
    const [{ table, remains }, stored, apart] = [figures, view.get("_storage"), inOtherRuntime(figures)];
    if (stored.table !== table.id) return;
    const sizes = new Map(stored.formats.map((format) => [format.name, storedBytes(figures, stored, format)]));
    // A search has sized the very file, whose header may be a few bytes shorter than is looked up.
    const measured = result(figures, TORCH);
    const bytes = (format: string, lookedUp: number) => (measured?.format === format ? measured.bytes : lookedUp);
    const ordinary = bytes("safetensors", (sizes.get("dense") ?? 0) + stored.header);
    const compact = bytes("compact", sizes.get("bitmask") ?? ordinary);
    const [chosen, before] = [chosenTarget(view), `was ${prefixed(stored.before, "B")}`];
    storage.rename(FILE_NAMES[chosen.name] ?? `${chosen.label} file`, STORAGE);
    if (chosen.runtime !== TORCH) storage.set(apart ? prefixed(apart.bytes, "B") : apart === null ? "…" : "–", before);
    else if (chosen.name === "compact") storage.set(about + prefixed(compact, "B"), before);
    else {
      const note = compact < COMPACT_IS_WORTH_IT * ordinary ? `compact: ${about}${prefixed(compact, "B")}` : before;
      storage.set(about + prefixed(ordinary, "B"), note);
    }
    for (const [format, { set }] of savings) {
      const size = sizes.get(format);
      if (format === "energy kept") set(energy(figures));
      else if (format !== "dead channels") set(size === undefined ? "–" : about + prefixed(size, "B"));
      else set(remains ? (figures.between.size ? "≈ " : about) + count(deadChannels(figures, remains)) : "…");
    }
  }

  function paintCosts(figures: Figures, about: string): void {
    const [model, counted] = [view.get("_model"), view.get("_macs")];
    if (!model.hasData) macs.set("–", model.examples.refusal ? "pass data= to count" : "needs examples");
    else if (counted?.table !== figures.table.id) macs.set("…", "counting");
    else macs.set(about + prefixed(macsLeft(figures, counted), ""), `dense is ${prefixed(counted.total, "")}`);
    show(speed.element, model.hasData);
    const apart = inOtherRuntime(figures);
    const inTorch = figures.curve?.speeds.find((each) => String(each.levels) === String(figures.levels));
    const timed = apart === undefined ? inTorch : apart;
    speed.rename(apart === undefined ? "Speed, measured" : `Speed in ${chosenTarget(view).label}`, SPEED);
    if (timed?.speed && timed.seconds)
      speed.set(
        `${timed.speed.toFixed(2)}×`,
        `± ${timed.spread?.toFixed(2)} · ${decimal(timed.seconds * 1000, timed.seconds < 0.9995 ? 3 : 5)} ms`,
      );
    else speed.set("…", "not timed yet");
    show(metric.element, model.metric.measured);
    show(unmeasured.element, !model.metric.measured);
    if (!model.metric.measured) return;
    const spread = model.examples.name ? " The ± is one standard error: how far other examples would move it." : "";
    const state = figures.repaired ? ", repaired" : view.get("_options").repair ? ", unrepaired" : "";
    metric.rename(
      model.metric.label + (apart === undefined ? state : ` in ${chosenTarget(view).label}`),
      model.metric.help + spread,
    );
    const dense = view.get("_results")?.rows.find((each) => each.isDense)?.metric;
    if (apart === undefined) metric.set(...quality(model.metric, figures));
    else if (apart)
      metric.set(
        metricText(model.metric, apart.metric ?? Number.NaN),
        dense == null ? model.metric.note : beside(model.metric, apart.error, dense),
      );
    else if (view.get("_progress")?.length) metric.set("…", "measuring");
    else metric.set("…", view.get("_options").repair && !figures.curve?.paused ? "press Repair" : "not measured");
  }

  return {
    element: h("div", { class: "sw-section sw-live" }, tiles, line),
    paint(figures, due) {
      const { table, pruned, requested } = figures;
      const about = figures.approximate ? "≈ " : "";
      const model = view.get("_model");
      const achieved = percent(pruned / table.total);
      const removed = parametersLost(figures);
      const ofAll = table.structure
        ? `of the ${table.structure.unit}s`
        : `${about}${percent(pruned / model.parameters)} of the model`;
      const zeros = table.zeros > pruned ? percent(table.zeros / table.total) : achieved;
      const note = achieved === percent(requested) ? ofAll : `${percent(requested)} requested`;
      sparsity.set(about + achieved, zeros === achieved ? note : `${zeros} are zero already`);
      kept.set(
        about + countIn(10, model.parameters - removed),
        `${about}${count(removed)} ${table.structure ? "removed" : "pruned"}`,
      );

      if (due(1)) paintStorage(figures, about);
      if (due(2)) paintCosts(figures, about);
    },
  };
}
