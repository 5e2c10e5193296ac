// What Save has written. Each line names its model, since the controls may have moved on.

import { h, show } from "../shared/dom";
import { changeText, errorText, metricText } from "./costs";
import type { ExplorerView, Written } from "./types";

function sentences({ model, label, path, quality }: Written): string {
  const what = `Saved ${model} (${label}) in ${path}.`;
  if (!quality) return what;
  const { metric, value, error, dense } = quality;
  const figure = metricText(metric, value ?? Number.NaN) + (error === null ? "" : ` ± ${errorText(metric, error)}`);
  const change = quality.change === null ? "" : `, a change of ${changeText(metric, quality)}`;
  return `${what} ${metric.label} ${figure}${dense === null ? "" : ` (dense: ${metricText(metric, dense)})`}${change}.`;
}

/** `clear` takes away the lines that are on screen. Those of clicks that are still waiting come all the same. */
export function writtenLines(view: ExplorerView, kind: Written["kind"], name: string) {
  const element = h("div", { class: "sw-saved", role: "status", "aria-label": name, hidden: "" });
  let [clearedAt, painted] = [0, ""];
  const shown = () => (view.get("_written") ?? []).filter((each) => each.kind === kind && each.at > clearedAt);
  view.onPaint(() => {
    const lines = shown();
    const key = String(lines.map((each) => each.at));
    if (view.dragging || key === painted) return;
    painted = key;
    element.replaceChildren(
      ...lines.flatMap((each) => [
        h("div", { class: "sw-muted" }, sentences(each)),
        ...each.warnings.map((warning) => h("div", { class: "sw-trouble" }, warning)),
      ]),
    );
    show(element, lines.length > 0);
  });
  return {
    element,
    clear() {
      clearedAt = shown().at(-1)?.at ?? clearedAt;
    },
  };
}
