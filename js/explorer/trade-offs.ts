// The chart of the Results tab: the metric against size or speed.

import { ticks } from "../shared/chart-data";
import { h, svg } from "../shared/dom";
import { metricText, prefixed } from "./costs";
import type { Against, ExplorerView, Metric, Result, Results } from "./types";

const [LEFT, RIGHT, TOP, BOTTOM] = [52, 22, 10, 22];

function padded(values: number[]): [number, number] {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = (high - low) * 0.06 || Math.abs(high) * 0.01 || 1;
  return [low - margin, high + margin];
}

export function tradeOffs(view: ExplorerView, choose: (result: Result) => void) {
  const drawing = svg("svg", { role: "img", "aria-label": "Trade-offs" });
  const element = h("div", { class: "sw-trade-offs" }, drawing);
  const size = view.measure(element);

  function draw({ rows, bound, worstShown }: Results, metric: Metric, against: Against, current?: number): void {
    const spots = rows
      .flatMap((row) => {
        const across = against === "size" ? row.bytes : row.speed;
        return across === null || row.metric === null
          ? []
          : [{ row, across, up: Math.min(row.metric, worstShown ?? row.metric) }];
      })
      .sort((a, b) => a.across - b.across);
    drawing.replaceChildren();
    if (!spots.length || size.width <= LEFT + RIGHT) return;
    const far = Math.max(...spots.map((spot) => spot.across)) * 1.04;
    const [low, high] = padded([...spots.map((spot) => spot.up), ...(bound === null ? [] : [bound])]);
    const x = (value: number) => LEFT + (value / far) * (size.width - LEFT - RIGHT);
    const y = (value: number) => TOP + ((high - value) / (high - low)) * (size.height - TOP - BOTTOM);
    const level = (value: number, kind: string) => svg("path", { class: kind, d: `M${LEFT},${y(value)}H${x(far)}` });
    const text = (attributes: Record<string, string | number>, words: string) => svg("text", attributes, words);
    const best = spots.filter(({ row, up }) => row.best[against] && up === row.metric);
    const parts: SVGElement[] = [
      ...ticks([low, high], 5).flatMap((value) => [
        level(value, "sw-rule"),
        text({ x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, metricText(metric, value)),
      ]),
      ...ticks([0, far], Math.max(2, size.width / 80)).map((value) =>
        text(
          { x: x(value), y: size.height - 5, "text-anchor": "middle" },
          against === "size" ? prefixed(value, "B").replace(/\.0+ /, " ") : `${value}×`,
        ),
      ),
      svg("polyline", { class: "sw-between", points: best.map(({ across, up }) => `${x(across)},${y(up)}`).join(" ") }),
    ];
    if (bound !== null)
      parts.push(
        level(bound, "sw-bound"),
        text({ class: "sw-bound-name", x: LEFT + 4, y: y(bound) + 13 }, "your bound"),
      );
    const rank = ({ row }: { row: Result }) => Number(row.best[against]) + 2 * Number(row.isDense);
    for (const { row, across, up } of spots.sort((a, b) => rank(a) - rank(b))) {
      const kind = row.isDense ? "sw-is-dense" : row.best[against] ? "sw-is-best" : "";
      const shape = row.isDense ? "M0,-6 6,0 0,6 -6,0Z" : up !== row.metric ? "M0,-5 5,4 -5,4Z" : null;
      const mark = svg(
        "g",
        { class: `sw-spot ${kind}`, transform: `translate(${x(across)},${y(up)})` },
        svg("title", {}, `${row.label}: ${metricText(metric, row.metric ?? Number.NaN)}`),
        svg("circle", { class: row.id === current ? "sw-ring" : "sw-reach", r: 8.5 }),
        shape ? svg("path", { d: shape }) : svg("circle", { r: 4 }),
      );
      mark.addEventListener("click", () => choose(row));
      parts.push(mark);
    }
    drawing.append(...parts);
  }
  return { element, size, draw };
}
