import { h, isolated, setText, show } from "../shared/dom";
import { count, countIn, percent } from "../shared/format";
import { tile } from "../shared/tiles";
import { deadChannels, energyKept, macsLeft, parametersLost, prefixed, rateText, storedBytes } from "./costs";
import { chosenRuntime, chosenTarget, isExportApart, placeOfExport, TORCH } from "./exporter";
import { type Figures, type Panel, resultId } from "./figures";
import { quality } from "./quality";
import { headCount } from "./shape";
import type { ExplorerView, Result } from "./types";

const SPARSITY = "The share of the selected weights that is pruned now, pinned layers included.";
const REMOVED = "The share that is gone of what the Shape tab lists, pinned groups included.";
const STORAGE =
  "The weights that Export writes, in the format that is chosen there. Only the compact one leaves zeros out.";
const FILE_NAMES: Record<string, string> = { safetensors: "File size", compact: "Compact file" };
const COMPACT_IS_WORTH_IT = 0.98;
const SPEED =
  "How many times faster than the dense model in torch it runs on your batch: the median of five turns each, ± half their range. A model that writes text is timed by writing. Zeros alone gain nothing. In another runtime, the dense model's figure there is that runtime's own gain.";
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

export function headline(view: ExplorerView, offer: HTMLElement): Panel {
  const sparsity = tile("Sparsity", SPARSITY);
  const kept = tile("Parameters kept", "All parameters of the model that are not pruned, dense layers included.");
  const storage = tile("File size", STORAGE);
  const macs = tile("MACs (theoretical)", "Multiplications per sample, if every pruned weight were skipped.");
  const speed = tile("Speed, measured", SPEED);
  const metric = quality(view);
  const unmeasured = tile("Quality", "Only running the model on examples can tell whether it still does its job.");
  unmeasured.element.classList.add("sw-unmeasured");
  unmeasured.element.lastElementChild?.replaceWith(h("div", {}, offer));
  unmeasured.set("not measured", "");
  unmeasured.element.hidden = true; // so that two tiles never share the name, even before the first frame
  const savings = new Map(Object.entries(SAVINGS).map(([name, help]) => [name, saving(name, help)]));
  const tiles = h(
    "div",
    { class: "sw-tiles" },
    ...[sparsity, kept, storage, macs, speed].map((each) => each.element),
    metric.tile,
    unmeasured.element,
  );
  const line = h(
    "div",
    { class: "sw-savings" },
    h("span", { class: "sw-muted" }, "Stored as:"),
    ...[...savings.values()].map((each) => each.element),
  );

  function result(figures: Figures, runtime: string): Result | undefined {
    const id = resultId(figures, { ...view.get("_options"), runtime });
    return view.get("_results")?.rows.find((each) => each.id === id);
  }

  /** Undefined unless the export has figures of its own, and null until its file has been measured. */
  function ownResult(figures: Figures): Result | null | undefined {
    return isExportApart(view) ? (result(figures, placeOfExport(view)) ?? null) : undefined;
  }

  function paintStorage(figures: Figures, about: string): void {
    const [{ table, remains }, stored, apart] = [figures, view.get("_storage"), ownResult(figures)];
    if (stored.table !== table.id) return;
    const sizes = new Map(stored.formats.map((format) => [format.name, storedBytes(figures, stored, format)]));
    // A search has sized the very file, whose header may be a few bytes shorter than is looked up.
    const measured = apart ?? result(figures, TORCH);
    const bytes = (format: string, lookedUp: number) => (measured?.format === format ? measured.bytes : lookedUp);
    const ordinary = bytes("safetensors", (sizes.get("dense") ?? 0) + stored.header);
    const compact = bytes("compact", sizes.get("bitmask") ?? ordinary);
    const [chosen, before] = [chosenTarget(view), `was ${prefixed(stored.before, "B")}`];
    storage.rename(FILE_NAMES[chosen.name] ?? `${chosen.label} file`, STORAGE);
    const file = apart?.bytes ?? (figures.pending ? undefined : foreseenSize(figures));
    if (chosen.runtime !== TORCH)
      storage.set(file ? prefixed(file, "B") : apart === null && !view.isPage ? "…" : "–", before);
    else if (chosen.name === "compact") storage.set(about + prefixed(compact, "B"), before);
    else {
      const note = compact < COMPACT_IS_WORTH_IT * ordinary ? `compact: ${about}${prefixed(compact, "B")}` : before;
      storage.set(about + prefixed(ordinary, "B"), note);
    }
    show(line, !table.structure);
    tiles.classList.toggle("sw-narrowed", table.structure !== null);
    for (const [format, { set }] of table.structure ? [] : savings) {
      const size = sizes.get(format);
      if (format === "energy kept") set(energy(figures));
      else if (format !== "dead channels") set(size === undefined ? "–" : about + prefixed(size, "B"));
      else set(remains ? (figures.between.size ? "≈ " : about) + count(deadChannels(figures, remains)) : "…");
    }
  }

  function paintSpeed(figures: Figures): void {
    const [apart, { label, runtime }] = [ownResult(figures), chosenTarget(view)];
    const inTorch = figures.curve?.speeds.find((each) => String(each.levels) === String(figures.levels))?.timing;
    const [timed, dense] = apart === undefined ? [inTorch] : [apart?.timing, figures.curve?.denseSpeeds[runtime]];
    const help = timed ? `${SPEED} It was timed ${timed.where}.` : SPEED;
    speed.rename(apart === undefined || runtime === TORCH ? "Speed, measured" : `Speed in ${label}`, help);
    const ofDense = dense && `dense ${label}: ${dense.writes ? rateText(dense) : `${dense.speed.toFixed(2)}×`}`;
    const [times, spread] = [`${timed?.speed.toFixed(2)}×`, `± ${timed?.spread.toFixed(2)}`];
    if (apart !== undefined && chosenRuntime(view).untimed) speed.set("–", "not measured");
    else if (!timed && view.isPage) speed.set("–", ofDense ?? "not timed here");
    else if (!timed) speed.set("…", ofDense ?? "not timed yet");
    else if (timed.writes) speed.set(rateText(timed), `${times} ${spread} dense in torch`);
    else speed.set(times, `${spread} · ${ofDense ?? rateText(timed)}`);
  }

  /** Some runtimes know it before the file is made. */
  function foreseenSize({ levels }: Figures): number | undefined {
    const notes = view.get("_notes");
    const isOwn = String(notes?.levels) === String(levels) && notes?.precision === view.get("_options").precision;
    return isOwn ? notes?.bytes[view.get("_format")] : undefined;
  }

  function paintCosts(figures: Figures, about: string): void {
    const [model, counted] = [view.get("_model"), view.get("_macs")];
    if (!model.hasData)
      macs.set("–", view.isPage ? "not counted" : model.examples.refusal ? "pass data= to count" : "needs examples");
    else if (counted?.table !== figures.table.id) macs.set("…", "counting");
    else macs.set(about + prefixed(macsLeft(figures, counted), ""), `dense is ${prefixed(counted.total, "")}`);
    show(macs.element, !figures.table.structure);
    show(speed.element, model.hasData);
    paintSpeed(figures);
    show(unmeasured.element, !model.metric.measured);
    metric.paint(figures);
  }

  return {
    element: h("div", { class: "sw-section sw-live" }, tiles, metric.line, line),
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
      // Whole heads and channels seldom add up to the very share that was asked for.
      const isAsAsked = table.structure
        ? Math.abs(pruned / table.total - requested) < 0.02
        : achieved === percent(requested);
      const note = isAsAsked ? ofAll : `${percent(requested)} requested`;
      sparsity.rename(table.structure ? "Removed" : "Sparsity", table.structure ? REMOVED : SPARSITY);
      const heads = headCount(figures);
      sparsity.set(about + achieved, zeros === achieved ? note : `${zeros} are zero already`);
      kept.set(
        about + countIn(10, model.parameters - removed),
        heads.all
          ? `${count(heads.kept)} of ${count(heads.all)} heads`
          : `${about}${count(removed)} ${table.structure ? "removed" : "pruned"}`,
      );

      if (due(1)) paintStorage(figures, about);
      if (due(2)) paintCosts(figures, about);
    },
  };
}
