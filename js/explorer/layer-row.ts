// One row of the layer list.

import { percentBox } from "../shared/controls";
import { h, needsKernel, setAttributes, setText, show } from "../shared/dom";
import { countIn, percent, shifted } from "../shared/format";
import { energyKept, groupSize } from "./costs";
import { type Figures, unitSize, unitsOf } from "./figures";
import { maxSparsity } from "./patterns";
import { errorShare, layerErrors, listsErrors } from "./repair";
import { scanOf } from "./scan";
import { nearestStop } from "./schedule";
import { unpinned } from "./selection";
import { changeOptions, type DenseLayer, type ExplorerView, type SelectedLayer } from "./types";

export type Listed = SelectedLayer | DenseLayer;

export interface LayerRow {
  element: HTMLElement;
  chooser: HTMLElement;
  paint(figures: Figures): void;
}

const cell = (kind: string, ...children: (Node | string)[]) => h("span", { role: "cell", class: kind }, ...children);

export function layerRow(view: ExplorerView, layer: Listed, shortName: string): LayerRow {
  const attributes = { type: "button", title: layer.name, "aria-label": layer.name };
  const chooser = h("button", { class: "sw-plain sw-clipped sw-name", ...attributes }, h("bdi", {}, shortName));
  const size = cell("sw-muted sw-right sw-size", countIn(8, layer.size));
  const element = h("div", { class: "sw-layer", role: "row" }, cell("sw-chooser", chooser), size);
  element.addEventListener("click", (event) => {
    if (!(event.target as Element).closest("input, .sw-pin")) view.set({ layer: layer.name });
  });
  const paintRest = "reason" in layer ? denseCells(element, layer) : sparseCells(view, element, size, layer);
  const controls = element.querySelectorAll("button, input");
  return {
    element,
    chooser,
    paint(figures) {
      const chosen = view.get("layer") === layer.name;
      setAttributes(element, { "aria-current": String(chosen) });
      // The arrows choose a row, and Tab only visits that one.
      for (const control of controls) setAttributes(control, { tabindex: chosen ? 0 : -1 });
      paintRest(figures);
    },
  };
}

function denseCells(element: HTMLElement, layer: DenseLayer): LayerRow["paint"] {
  const reason = cell("sw-muted sw-clipped sw-reason", `dense: ${layer.reason}`);
  element.append(setAttributes(reason, { title: layer.reason }));
  return () => {};
}

function sparseCells(
  view: ExplorerView,
  element: HTMLElement,
  size: HTMLElement,
  layer: SelectedLayer,
): LayerRow["paint"] {
  const pinAt = (sparsity: number) =>
    changeOptions(view, { pins: [...new Map(view.get("_options").pins).set(layer.name, sparsity)] });
  const bar = cell("sw-bar");
  const share = h("span", { class: "sw-share" });
  const box = percentBox({
    label: `Sparsity of ${layer.name}`,
    entered: pinAt,
    complain: (text) => view.complain(text),
  });
  const help = "Give this layer a sparsity of its own, which the slider leaves alone.";
  const pin = h(
    "button",
    { type: "button", class: "sw-plain sw-pin", title: help, "aria-label": `Pin ${layer.name}` },
    "pin",
  );
  needsKernel(pin);
  box.element.inert = view.isPage;
  const energy = h("span", { class: "sw-share sw-muted" });
  const sensitivity = cell("sw-right sw-sensitivity");
  element.append(
    bar,
    cell("sw-right", share, box.element),
    cell("sw-right", energy),
    sensitivity,
    cell("sw-right", pin),
  );

  let toggle = () => {};
  pin.addEventListener("click", () => toggle());
  return (figures) => {
    const { table, counts, pins, requested, remains } = figures;
    const row = table.rows.get(layer.name) ?? 0;
    const whole = unitsOf(table, row) * unitSize(table, row);
    const [lost, pinned] = [counts[row] / whole, pins[row]];
    setText(share, (table.isEstimate ? "≈" : "") + percent(lost));
    const errors = layerErrors(figures, layer.name);
    if (listsErrors(view, figures)) {
      const after = errors?.[2] ? "same" : `${errorShare(errors?.[1] ?? null)}%`;
      setText(energy, errors && errors[0] !== null ? `${errorShare(errors[0])} → ${after}` : "–");
    } else setText(energy, remains ? percent(energyKept(figures, remains, row)) : "…");
    setAttributes(energy, { title: errors?.[2] ? `Left as masked: ${errors[2]}` : "" });
    const scanned = scanOf(view)?.get(layer.name);
    setText(sensitivity, scanned?.text ?? "");
    setAttributes(sensitivity, { title: scanned?.details ?? "", style: scanned?.style ?? "" });
    element.classList.toggle(
      "sw-trouble",
      table.structure?.unit !== "block" && layer.size - counts[row] < table.nearlyEmpty * layer.size,
    );
    // A group's weights are those of all its layers.
    setText(size, countIn(8, groupSize(table, row) ?? layer.size));
    show(share, pinned === null);
    show(box.element, pinned !== null);
    if (pinned !== null) box.set(pinned);
    setAttributes(pin, { "aria-pressed": String(pinned !== null) });
    toggle = () => {
      if (pinned !== null)
        return changeOptions(view, { pins: unpinned(view.get("_options").pins, table.layers, layer) });
      // A pin is a target. Part-way through a schedule, the layer's share now is not the one that it is heading for.
      const sparsity = view.get("sparsity");
      const heading = requested === sparsity ? lost : table.counts[nearestStop(sparsity) * counts.length + row] / whole;
      pinAt(Math.min(shifted(nearestStop(heading), -3), maxSparsity(view.get("_options").pattern)));
    };
  };
}
