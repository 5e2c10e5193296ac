// The chosen layer's weights by value, with the pruned part grey.

import { float32, perPayload, uint32 } from "../shared/binary";
import { begin, snap } from "../shared/canvas";
import { h, isolated, setText, show } from "../shared/dom";
import { count, decimal } from "../shared/format";
import type { Figures } from "./figures";
import type { ExplorerView, LayerPayload } from "./types";

const decoded = perPayload(({ prunedPerBin, cuts, bins, tails }: LayerPayload) => {
  const pruned = uint32(prunedPerBin);
  // What is grey at the first stop is zero already. In a sparse model that would flatten every other bar.
  const nonzero = bins.map((all, bin) => all - pruned[bin]).slice(Number(tails[0]), bins.length - Number(tails[1]));
  return { pruned, cuts: float32(cuts), tallest: Math.max(1, ...nonzero) };
});

export function histogram(view: ExplorerView) {
  const title = "How many weights have each value. The grey part is pruned.";
  const canvas = h("canvas", { class: "sw-histogram", role: "img", "aria-label": "Histogram", title });
  const size = view.measure(canvas);
  const [low, high] = [h("span"), h("span")];
  const cut = h("output", {
    "aria-label": "Cut",
    "aria-live": "off",
    title: "The magnitude of the largest pruned weight.",
  });
  const rounding = h("div", { class: "sw-muted sw-clipped", role: "note", "aria-label": "Grid", hidden: "" });
  const axis = h("div", { class: "sw-axis sw-muted" }, low, isolated("sw-cut", cut), high);
  return {
    element: h("div", {}, canvas, axis, rounding),
    paint(layer: LayerPayload, row: number, figures: Figures) {
      const { pruned, cuts, tallest } = decoded(layer);
      const { bins, edges, tails } = layer;
      const stop = figures.stops[row];
      const [first, last] = [Number(tails[0]), bins.length - Number(tails[1])];
      setText(low, decimal(edges[first]) + (tails[0] ? ` (${count(bins[0])} below)` : ""));
      setText(high, (tails[1] ? `(${count(bins[last])} above) ` : "") + decimal(edges[last]));
      const threshold = figures.table.options.score === "magnitude" && figures.table.options.pattern === "unstructured";
      const exact = view.get("_exact")?.cut;
      const value = figures.between.has(row) && exact?.row === row ? float32(exact.value)[0] : cuts[stop];
      setText(
        cut,
        figures.counts[row]
          ? `${threshold ? "cut at" : "pruned"} |w| ${figures.approximate ? "≈" : "≤"} ${decimal(value)}`
          : "nothing cut",
      );

      const grid = view.get("_grid")?.layer === layer.id ? view.get("_grid") : null;
      show(rounding, grid !== null);
      setText(rounding, grid ? `${grid.precision}: ${grid.sentence}` : "");

      const context = begin(canvas, size);
      if (!context) return;
      const { palette } = view;
      const scale = size.height / tallest;
      const ratio = devicePixelRatio;
      const x = (bin: number) => snap(((bin - first) / (last - first)) * size.width, ratio);
      for (let bin = first; bin < last; bin++) {
        if (!bins[bin]) continue;
        const height = Math.max(1, bins[bin] * scale);
        const grey = (height * pruned[stop * bins.length + bin]) / bins[bin];
        const width = x(bin + 1) - x(bin) - 1;
        context.fillStyle = edges[bin] + edges[bin + 1] < 0 ? palette.negative : palette.accent;
        context.fillRect(x(bin), size.height - height, width, height - grey);
        context.fillStyle = palette.pruned;
        context.fillRect(x(bin), size.height - grey, width, grey);
      }
      // A fine grid would hide the bars, so it only gets ticks at their feet.
      const tall = grid && grid.levels.length <= 16 ? size.height : 6;
      context.fillStyle = palette.text;
      context.globalAlpha = 0.55;
      for (const level of grid?.levels ?? []) {
        const share = (level - edges[first]) / (edges[last] - edges[first]);
        context.fillRect(snap(share * size.width, ratio), size.height - tall, 1 / ratio, tall);
      }
      context.globalAlpha = 1;
    },
  };
}
