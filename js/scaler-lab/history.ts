// The scale over time, the other rules and formats that are laid over it, and the curves below it.

import { perPayload } from "../shared/binary";
import { Chart, type Series, type Span, swatch } from "../shared/chart";
import { button } from "../shared/controls";
import { h, isolated, needsKernel, setAttributes, setText, show } from "../shared/dom";
import { count, percent } from "../shared/format";
import { curve } from "./curves";
import { change, go, rowAt } from "./run";
import type { Column, LabView, Panel, Run } from "./types";
import { plainScale, shortScale } from "./words";

const MARK_LIFT = 2 ** 0.3;

/** A step holds the scale that it ran with. Where no row follows at once, the scale that it left goes on. */
function stairs(steps: Column, { before, scale }: { before: Column; scale: Column }) {
  const [x, y]: number[][] = [[], []];
  for (let row = 0; row < scale.length; row++) {
    const step = steps[row] ?? row;
    x.push(step);
    y.push(before[row]);
    if (row < scale.length - 1 && (steps[row + 1] ?? row + 1) === step + 1) continue;
    x.push(step + 1);
    y.push(scale[row]);
  }
  return { x: Float64Array.from(x), y: Float64Array.from(y), shape: "steps" as const };
}

const seriesOf = perPayload(({ columns, others }: Run): Series[] => {
  const [x, y]: number[][] = [[], []];
  columns.skipped.forEach((skipped, row) => {
    if (!skipped) return;
    x.push(columns.step[row] + 0.5);
    y.push(columns.before[row] * MARK_LIFT);
  });
  return [
    ...others.map((other, i) => ({
      ...stairs(columns.step, other.columns),
      label: other.label,
      colour: i + 1,
      width: 1.25,
    })),
    { ...stairs(columns.step, columns), label: "scale", colour: 0, width: 2 },
    { x, y, shape: "crosses", colour: "trouble", width: 1.25 },
  ];
});

function standing({ columns: { scale, overflows, lost } }: Run["others"][number], step: number): string {
  if (step >= scale.length) return `gave up at step ${count(scale.length - 1)}`;
  const parts = [`scale ${shortScale(scale[step])}`, `${count(overflows[step])} overflowed`];
  return [...parts, ...(lost ? [`${percent(lost[step])} lost`] : [])].join(" · ");
}

function comparisons(view: LabView): Panel {
  const toggles = h("div", { class: "sw-line sw-wrap sw-toggles", role: "group", "aria-label": "Compare with" });
  needsKernel(toggles);
  const legend = h("div", { class: "sw-others" });
  const element = h("div", {}, toggles, legend);
  const buttons = new Map<string, HTMLButtonElement>();
  let [figures, listed]: [HTMLElement[], Run["others"] | null] = [[], null];
  return {
    element,
    paint({ others, columns }, row) {
      const replayable = view.get("_controls")?.replayable;
      show(element, Boolean(replayable));
      if (!replayable) return;
      if (!buttons.size) {
        for (const name of [...replayable.allRules, ...replayable.formats]) {
          const help = `Lay ${name} over the same scenario.`;
          buttons.set(
            name,
            button(name, help, () => change(view, "compare", name), "sw-small"),
          );
        }
        toggles.append(h("span", { class: "sw-muted" }, "Compare with"), ...buttons.values());
      }
      for (const [name, toggle] of buttons) {
        show(toggle, name !== replayable.rules && name !== replayable.format);
        setAttributes(toggle, { "aria-pressed": String(replayable.compare.includes(name)) });
      }
      if (listed !== others) {
        listed = others;
        figures = others.map(({ label }) =>
          h("output", { class: "sw-muted", "aria-label": label, "aria-live": "off" }),
        );
        const name = (label: string) => h("b", { class: "sw-clipped", title: label }, label);
        legend.replaceChildren(
          ...others.map(({ label }, i) =>
            h("div", {}, swatch(i + 1), name(label), isolated("sw-other-figures", figures[i])),
          ),
        );
      }
      for (const [i, other] of others.entries()) setText(figures[i], standing(other, columns.step[row]));
    },
  };
}

export function history(view: LabView): Panel {
  const zoomed = (span: Span | null) => {
    for (const each of [chart, ...curves.map((curve) => curve.chart)]) each.zoom(span);
  };
  const curves = [curve(view, "loss", zoomed), curve(view, "grad_norm", zoomed)];
  const chart = new Chart(view, {
    label: "Scale over time",
    height: 170,
    fadeAhead: true,
    formatValue: plainScale,
    scrubbed: (x) => go(view, (_, run) => rowAt(run, x - 0.5)),
    zoomed,
  });
  const others = comparisons(view);
  const title = h("div", { class: "sw-muted" }, "Loss scale");
  const parts = [title, chart.element, ...curves.map((each) => each.element), others.element];
  let scenario = "";
  return {
    element: h("div", { class: "sw-section sw-history sw-live" }, ...parts),
    paint(run, row) {
      const name = JSON.stringify([view.get("_controls")?.scenario, view.get("_controls")?.series]);
      if (name !== scenario) zoomed(null);
      scenario = name;
      // On the scale's stairs, a step is over where the next begins.
      const [steps, past] = [run.columns.step, Number(run.scaled)];
      show(chart.element, run.scaled);
      show(title, run.scaled && Object.keys(run.curves).length > 0);
      chart.set(seriesOf(run), { y: "log2" });
      chart.setCursor(steps[row] + 1);
      for (const each of curves) each.paint(run, steps[row] + past, [steps[0], steps[steps.length - 1] + past]);
      others.paint(run, row);
    },
  };
}
