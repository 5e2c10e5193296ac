// The sparsity slider, with the quality curve above it.

import { percentBox, slider } from "../shared/controls";
import { h, setAttributes, setText, show } from "../shared/dom";
import { percent, shifted } from "../shared/format";
import { curveChart } from "./curve";
import type { Panel } from "./figures";
import { maxSparsity } from "./patterns";
import type { ExplorerView } from "./types";

const SNAP = 0.006;

export function target(view: ExplorerView): Panel {
  const most = () => maxSparsity(view.get("_options").pattern);
  // A pixel is wider than a stop, so the pointer alone could miss a distilled one for ever.
  const snapped = (sparsity: number) =>
    (view.dragging ? view.get("_curve")?.distilled : [])?.find((each) => Math.abs(each.sparsity - sparsity) < SNAP)
      ?.sparsity ?? sparsity;
  const bar = slider("Sparsity", { min: 0, max: 100, step: 0.1 }, (value) =>
    view.set({ sparsity: Math.min(snapped(shifted(value, -2)), most()) }),
  );
  const box = percentBox({
    label: "Sparsity",
    entered(sparsity) {
      if (sparsity <= most()) view.set({ sparsity });
      else view.complain(`The ${view.get("_options").pattern} pattern prunes at most ${percent(most())}.`);
    },
    complain: (text) => view.complain(text),
  });
  const now = h("div", { class: "sw-now", title: "Where the schedule is at this step." });
  const beyond = h("div", { class: "sw-beyond" });
  const ticks = h("div", { class: "sw-ticks sw-muted", "aria-hidden": "true" });
  ticks.append(...[0, 25, 50, 75, 100].map((tick) => h("span", { style: `left: ${tick}%` }, `${tick}%`)));
  const label = h("span", { class: "sw-muted" });
  const track = h("div", { class: "sw-track" }, bar.element, h("div", { class: "sw-scale" }, beyond, now, ticks));
  const chart = curveChart(view);
  const field = h("span", { class: "sw-field" }, box.element, "%");
  const grid = h("div", { class: "sw-target" }, chart.axis, chart.area, h("span"), label, track, field);
  return {
    element: h("div", { class: "sw-section" }, grid, chart.legend),
    paint(figures, due) {
      const [sparsity, { structure }] = [view.get("sparsity"), figures.table];
      const name = structure ? "Remove" : "Sparsity";
      const title = structure
        ? `The share of the unpinned ${structure.unit}s to remove.`
        : "The share of the selected, unpinned weights to prune.";
      setText(setAttributes(label, { title }), name);
      for (const control of [bar.element, box.element.firstElementChild!])
        setAttributes(control, { "aria-label": name });
      bar.set(shifted(sparsity, 2), percent(sparsity));
      if (due(3)) box.set(sparsity);
      show(now, figures.requested !== sparsity);
      if (!now.hidden) now.style.left = `${figures.requested * 100}%`;
      show(beyond, most() < 1);
      beyond.style.left = `${most() * 100}%`;
      chart.paint(figures);
    },
  };
}
