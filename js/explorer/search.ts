// What Find best is doing, and what it found.

import { button } from "../shared/controls";
import { h, setAttributes, setText, show } from "../shared/dom";
import { metricName, metricText, prefixed } from "./costs";
import { exportedId, exportShortcut } from "./exporter";
import type { Panel } from "./figures";
import type { ExplorerView, Metric, Result, Search } from "./types";

function describe({ label, bytes, speed, metric: value }: Result, metric: Metric): string {
  const figures = [prefixed(bytes, "B"), speed && `${speed.toFixed(2)}×`];
  return `${label} (${[...figures, `${metricName(metric)} ${metricText(metric, value ?? Number.NaN)}`].filter(Boolean).join(", ")})`;
}

export function searchStatus(view: ExplorerView): Panel {
  const stages = h("ol", { class: "sw-stages", "aria-label": "Stages of the search" });
  const [doing, leading] = [h("div", { class: "sw-clipped" }), h("div", { class: "sw-muted sw-clipped" })];
  const running = h("div", { role: "status", "aria-label": "Searching", "aria-live": "off" }, doing, leading);
  const [gain, details] = [h("div"), h("div", { class: "sw-muted" })];
  const answer = h("div", { class: "sw-grow", role: "status", "aria-label": "Best model" }, gain, details);
  const back = button("Show it", "Return to the model that the search chose.", () =>
    view.request("result", { id: view.get("_search")?.leader }, { once: true }),
  );
  const save = exportShortcut(view, "Export the best model…");
  const ended = h("div", { class: "sw-line" }, answer, back, save);
  const element = h("div", { class: "sw-section sw-inset sw-drawer sw-search", hidden: "" }, stages, running, ended);

  let painted: Search | null = null;
  return {
    element,
    paint(figures) {
      // It takes room, so it neither comes nor goes under the pointer.
      if (view.dragging) return;
      const search = view.get("_search");
      show(element, search !== null);
      if (!search) return;
      const isShown = search.leader === exportedId(view, figures);
      show(back, !isShown);
      show(save, isShown);
      if (search === painted) return;
      painted = search;
      for (const each of [stages, running]) show(each, !search.answer);
      show(ended, Boolean(search.answer));
      stages.replaceChildren(
        ...search.stages.map(({ label, isBegun, isPresent }) =>
          setAttributes(h("li", { class: isBegun ? "sw-begun" : "" }, label), { "aria-current": String(isPresent) }),
        ),
      );
      const leader = view.get("_results")?.rows.find((each) => each.id === search.leader);
      setText(doing, `${search.doing}…`);
      setText(leading, `Best so far: ${leader ? describe(leader, view.get("_model").metric) : "nothing yet"}`);
      const [first = "", ...others] = search.answer ?? [];
      setText(gain, first);
      setText(details, [...others, ...search.notes].join(" "));
    },
  };
}
