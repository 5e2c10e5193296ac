// The layers: filter, sort, choose, and what is wrong with them.

import { button, select } from "../shared/controls";
import { clamp, h, needsKernel, onKeys, setAttributes, setText, show } from "../shared/dom";
import { count } from "../shared/format";
import { virtualList } from "../shared/virtual-list";
import { energyKept, groupSize } from "./costs";
import { type Figures, type Panel, type Table, unitsKept, unitsOf } from "./figures";
import { layerBars } from "./layer-bars";
import { type Listed, layerRow } from "./layer-row";
import { shortenerOf } from "./names";
import { layerErrors, listsErrors } from "./repair";
import { scanOf } from "./scan";
import type { ExplorerView, ModelFacts } from "./types";

type Column = "Layer" | "Weights" | "Sparsity" | "Energy" | "Sensitivity";
const HELP: Record<Column, string> = {
  Layer: "Sort in the model's own order.",
  Weights: "Sort by the number of weights.",
  Sparsity: "Sort by the share that is pruned.",
  Energy: "Sort by the share of the layer's sum of squared weights that is kept.",
  Sensitivity: "Sort by how far the outputs move when that layer alone is half pruned.",
};

const ERROR_HELP = "Sort by how far the layer's outputs are from the dense ones. It is shown before and after repair.";

export function warning({ table, counts }: Figures): string {
  const kept = (row: number) => table.layers[row].size - counts[row];
  const troubles: [string, (row: number) => boolean][] = [
    ["Emptied", (row) => kept(row) === 0 && !table.structure],
    ["Nearly emptied", (row) => kept(row) > 0 && kept(row) < table.nearlyEmpty * table.layers[row].size],
    [table.missed.what.replace(/,? in$/, ""), (row) => table.missed.layers.includes(table.layers[row].name)],
    ["NaN or infinite weights", (row) => table.layers[row].nonfinite > 0],
  ];
  const sentences = troubles.flatMap(([what, applies]) => {
    const found = table.layers.filter((_, row) => applies(row));
    return found.length
      ? [`${what}: ${found[0].name}${found.length > 1 ? ` and ${count(found.length - 1)} more` : ""}.`]
      : [];
  });
  return sentences.join(" ");
}

export function layerList(view: ExplorerView): Panel {
  let sort: { by: Column; falling: boolean } = { by: "Layer", falling: false };
  let group = "all";
  let items: Listed[] = [];
  let listedFor: unknown[] = [];
  let shorten = (name: string) => name;
  let revealed = "";
  let refocus = false;
  let scannedAll = false;
  let model: ModelFacts | null = null;

  const filter = h("input", {
    type: "search",
    class: "sw-grow",
    placeholder: "Filter layers…",
    "aria-label": "Filter layers",
  });
  const fromTheTop = () => {
    list.element.scrollTop = 0;
    view.repaint();
  };
  filter.addEventListener("input", fromTheTop);
  const groups = select(
    "Show",
    "Selected layers are pruned. Dense ones are left alone, each for a reason.",
    (value) => {
      group = value;
      fromTheTop();
    },
  );
  const scan = button("Scan", "Prune each layer alone, and show how much it minds.", () => view.click("scan"));
  needsKernel(scan);
  const headers = (Object.keys(HELP) as Column[]).map((by) => {
    const sorter = h("button", { type: "button", class: "sw-plain", title: HELP[by] }, by);
    sorter.addEventListener("click", () => {
      sort = { by, falling: sort.by === by ? !sort.falling : by !== "Layer" };
      fromTheTop();
    });
    const kind = {
      Layer: "",
      Weights: "sw-right sw-size",
      Sparsity: "sw-right",
      Energy: "sw-right",
      Sensitivity: "sw-right sw-sensitivity",
    }[by];
    return { by, sorter, element: h("span", { role: "columnheader", class: kind }, sorter) };
  });
  const [name, weights, ...shares] = headers.map(({ element }) => element);
  const kept = h("span", { role: "columnheader", title: "The share of the layer's weights that stays." }, "Kept");
  const head = h("div", { class: "sw-layer sw-layer-head sw-muted", role: "row" }, name, weights, kept, ...shares);
  const list = virtualList(view, (layer: Listed) => layerRow(view, layer, shorten(layer.name)));
  const bars = layerBars();
  list.element.append(bars.element);
  let onScreen = new Map<Listed, unknown>();
  const note = h("div", { class: "sw-muted sw-warning", role: "note", "aria-label": "Warnings" });

  const chooseBy = (offset: number) => () => {
    const at = items.findIndex((layer) => layer.name === view.get("layer"));
    if (items.length) view.set({ layer: items[clamp(at + offset, 0, items.length - 1)].name });
    refocus = true;
  };
  const keys = { ArrowUp: chooseBy(-1), ArrowDown: chooseBy(1), PageUp: chooseBy(-10), PageDown: chooseBy(10) };
  onKeys(list.element, { ...keys, Home: chooseBy(-Infinity), End: chooseBy(Infinity) });
  list.element.tabIndex = 0;

  // A new table brings new objects for the same layers. Keeping the old ones keeps their rows, and the focus.
  let known = new Map<string, Listed>();
  let knownFor: Table | null = null;
  function remember(table: Table): void {
    shorten = (name) => table.structure?.blocks[table.rows.get(name) ?? -1] ?? shortenerOf(table)(name);
    // Most layers are no group, so a change of pattern would usually leave no mask on screen.
    const chosen = view.get("layer");
    if (knownFor && knownFor.structure?.unit !== table.structure?.unit && !table.rows.has(chosen))
      view.set({ layer: table.layers[0].name });
    const entries = [...table.layers, ...table.dense].map((layer) => {
      const key = JSON.stringify([shorten(layer.name), layer.name, layer.size, "reason" in layer && layer.reason]);
      return [key, Object.assign(known.get(key) ?? {}, layer)] as const;
    });
    [known, knownFor] = [new Map(entries), table];
  }

  function arrange(figures: Figures): Listed[] {
    const { table, counts, remains } = figures;
    if (knownFor !== table) remember(table);
    const words = filter.value.toLowerCase().split(/[\s*]+/);
    const found = [...known.values()].filter(
      (layer) =>
        (group === "all" || "reason" in layer === (group === "dense")) &&
        [layer.name, ...(table.structure?.members[table.rows.get(layer.name) ?? -1] ?? [])].some((name) =>
          words.every((word) => name.toLowerCase().includes(word)),
        ),
    );
    if (sort.by === "Layer") return sort.falling ? found.reverse() : found;
    const scan = scanOf(view);
    const value = (layer: Listed) => {
      const row = table.rows.get(layer.name);
      if (sort.by === "Weights") return (row !== undefined && groupSize(table, row)) || layer.size;
      if (sort.by === "Sensitivity") return scan?.get(layer.name)?.value ?? 0;
      if (sort.by === "Energy" && listsErrors(view, figures)) return layerErrors(figures, layer.name)?.[1] ?? 0;
      if (sort.by === "Energy") return remains && row !== undefined ? energyKept(figures, remains, row) : 1;
      return row === undefined ? 0 : counts[row] / layer.size;
    };
    return found.sort((a, b) => (value(a) - value(b)) * (sort.falling ? -1 : 1));
  }

  return {
    element: h(
      "div",
      { class: "sw-layers" },
      h("div", { class: "sw-line" }, filter, groups.element, scan),
      h("div", { class: "sw-layer-table sw-live", role: "table", "aria-label": "Layers" }, head, list.element),
      note,
    ),
    paint(figures, due) {
      // A filter is for one model's names. Refresh brings the same model again.
      const now = view.get("_model");
      if (model && (model.name !== now.name || model.parameters !== now.parameters))
        [filter.value, group] = ["", "all"];
      model = now;
      // Sensitivity takes the place of Weights.
      if (sort.by === (scanOf(view) ? "Weights" : "Sensitivity")) sort = { by: "Layer", falling: false };
      // Rows sorted by sparsity would jump about under a drag, so they wait for its end.
      const counted =
        sort.by === "Sparsity" || sort.by === "Energy" ? (view.dragging ? listedFor[4] : figures.pruned) : null;
      const wanted = [
        figures.table,
        filter.value,
        group,
        sort,
        counted,
        figures.remains,
        scanOf(view),
        view.dragging ? listedFor[7] : figures.repaired,
      ];
      if (wanted.some((value, index) => value !== listedFor[index])) {
        [items, listedFor] = [arrange(figures), wanted];
        const scanned = scanOf(view);
        scannedAll = scanned !== null && figures.table.layers.every((layer) => scanned.has(layer.name));
      }
      const chosen = view.get("layer");
      if (revealed !== chosen) {
        const at = items.findIndex((layer) => layer.name === chosen);
        if (at < 0 || list.reveal(at, items.length)) revealed = chosen;
      }
      const rows = list.show(items);
      const shares = [...rows].map(([layer, row], index) => {
        if (due(index) || !onScreen.has(layer)) row.paint(figures);
        if (refocus && layer.name === chosen) row.chooser.focus({ preventScroll: true });
        const at = figures.table.rows.get(layer.name);
        return at === undefined ? null : unitsKept(figures, at) / unitsOf(figures.table, at);
      });
      bars.paint(list.first(), shares);
      [onScreen, refocus] = [rows, false];
      if (!due(1)) return;
      show(scan, view.get("_model").metric.measured && view.get("_options").pattern !== "depth");
      scan.disabled = scannedAll;
      head.parentElement?.classList.toggle("sw-scanned", scanOf(view) !== null);
      groups.set(group, ["all", "selected", "dense"]);
      const errors = listsErrors(view, figures);
      head.parentElement?.classList.toggle("sw-errors", errors);
      for (const { by, sorter, element } of headers) {
        if (by === "Energy")
          setText(setAttributes(sorter, { title: errors ? ERROR_HELP : HELP[by] }), errors ? "Error" : by);
        setAttributes(element, { "aria-sort": by !== sort.by ? "none" : sort.falling ? "descending" : "ascending" });
      }
      const trouble = warning(figures);
      const { layers, dense, structure } = figures.table;
      const what = !structure ? "" : structure.unit === "block" ? " blocks" : " coupled groups";
      const tally = `${count(layers.length)}${what} selected, ${count(dense.length)} left dense.`;
      setText(note, trouble || (items.length ? tally : "No layer matches."));
      note.classList.toggle("sw-trouble", trouble !== "");
    },
  };
}
