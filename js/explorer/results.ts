// The Results tab: every model that was measured, as a chart and as a table.

import { select, tick } from "../shared/controls";
import { h, setAttributes, setText, show } from "../shared/dom";
import { count } from "../shared/format";
import { changeText, errorText, metricText, prefixed, rateText } from "./costs";
import { RETURNED } from "./curve";
import { exportedId } from "./exporter";
import type { Panel } from "./figures";
import { SEARCHING } from "./finder";
import { tradeOffs } from "./trade-offs";
import { trainedExport } from "./trained";
import type { Against, ExplorerView, Metric, Result, Traits } from "./types";

const PRESENT = "what is open now";

/** A page holds one recipe, so it can go only to the results that its slider reaches. */
function controlsFor(view: ExplorerView, id: number): Partial<Traits> | undefined {
  const [options, curve] = [view.get("_options"), view.get("_curve")];
  const pins = String(options.pins.map(([, pin]) => pin));
  const place = curve?.results.find((each) => each.id === id && String(each.levels.slice(1)) === pins);
  const repair = view.get("_table").structure ? options.repair : place?.repair;
  const _options = { ...options, repair: Boolean(repair), distill: place?.distill ?? 0 };
  return place && { sparsity: place.levels[0], step: null, _options };
}

export function results(view: ExplorerView): Panel {
  let against: Against = "size";
  const setAgainst = (value: string) => {
    against = value as Against;
    view.repaint();
  };
  const menu = select("Against", "What the chart weighs the metric against.", setAgainst);
  view.root.addEventListener(SEARCHING, (event) => setAgainst((event as CustomEvent).detail));
  // The place among the earlier results, or null for the present ones.
  let earlier: number | null = null;
  const setEarlier = (place: number | null) => {
    earlier = place;
    view.repaint();
  };
  const help = "Results from before the examples, the model or its weights were changed are kept apart.";
  const sets = select("Measured on", help, (value) => setEarlier(value === PRESENT ? null : Number(value)));
  view.root.addEventListener(SEARCHING, () => setEarlier(null));
  const onlyBest = tick("Best only", "List only the results that no other beats on both axes. They are blue.");
  onlyBest.box.addEventListener("change", view.repaint);
  const trained = trainedExport(view);
  const choose = ({ id, isTrained }: Result) => {
    if (view.isPage) return view.set(controlsFor(view, id) ?? {});
    if (isTrained && earlier !== null) return view.complain("Press Add to Results in the lab to measure it here.");
    view.set({ _trained: isTrained ? id : null });
    if (isTrained) return;
    view.root.dispatchEvent(new Event(RETURNED));
    setEarlier(null);
    view.request("result", { id }, { once: true });
  };
  const chart = tradeOffs(view, choose);
  const metricHead = h("th", { scope: "col" });
  const heads = ["Result", "File", "Speed"].map((name) => h("th", { scope: "col" }, name));
  const changeHead = h(
    "th",
    { scope: "col", class: "sw-change", title: "From the dense model, on the same examples." },
    "Change",
  );
  const body = h("tbody");
  const table = h(
    "table",
    { "aria-label": "Results" },
    h("thead", {}, h("tr", {}, ...heads, metricHead, changeHead)),
    body,
  );
  const list = h("div", { class: "sw-result-list" }, table);
  const footnote = h("span", { class: "sw-muted sw-grow" });
  const tools = h("div", { class: "sw-line sw-wrap" }, sets.element, menu.element, onlyBest.element, footnote);

  // A row stays the same element, so that it keeps the focus as results come in.
  const known = new Map<number, ReturnType<typeof newRow>>();
  function newRow(result: Result) {
    const name = h("button", {
      type: "button",
      class: "sw-plain",
      title: result.isTrained ? "Export it." : "Return to this recipe.",
    });
    if (view.isPage && !controlsFor(view, result.id))
      Object.assign(name, { disabled: true, title: "Another recipe, which this page's slider does not reach." });
    const withSpread = () => h("td", {}, h("span"), h("span", { class: "sw-muted" }));
    const [size, change] = [h("td"), h("td", { class: "sw-change" })];
    const element = h("tr", {}, h("td", {}, name), size, withSpread(), withSpread(), change);
    element.addEventListener("click", () => choose(result));
    return { element, texts: [name, size, ...element.querySelectorAll("span"), change] };
  }

  function paintTable(rows: Result[], metric: Metric, current: number | undefined): void {
    const gain = (row: Result) => (against === "size" ? -row.bytes : (row.speed ?? 0));
    // Those within a search's bound come first, with the best on top. Then come the others, the mildest first.
    const part = (row: Result) =>
      row.isDense ? 0 : against === "speed" && row.speed === null ? 3 : row.keepsBound ? 1 : 2;
    const listed = rows
      .filter((row) => !onlyBest.box.checked || row.best[against] || row.isDense || row.id === current)
      .sort((a, b) => part(a) - part(b) || (a.keepsBound ? gain(b) - gain(a) : gain(a) - gain(b)));
    const elements = listed.map((row) => {
      const shown = known.get(row.id) ?? newRow(row);
      known.set(row.id, shown);
      const change = row.isDense ? "" : changeText(metric, row);
      const error = row.error === null || change ? "" : ` ± ${errorText(metric, row.error)}`;
      const speed = row.speed === null ? "–" : `${row.speed.toFixed(2)}×`;
      const spread = row.spread === null ? "" : ` ± ${row.spread.toFixed(2)}`;
      const figure = metricText(metric, row.metric ?? Number.NaN) + (row.partOfExamples ? "*" : "");
      for (const [at, text] of [row.label, prefixed(row.bytes, "B"), speed, spread, figure, error, change].entries())
        setText(shown.texts[at], text);
      setAttributes(shown.element, {
        "aria-current": String(row.id === current),
        class: row.best[against] ? "sw-is-best" : "",
        title: [...(row.timing ? [`${rateText(row.timing)} ${row.timing.where}`] : []), ...row.answers].join(" · "),
      });
      return shown.element;
    });
    const wanted = new Set<Element>(elements);
    for (const element of [...body.children]) if (!wanted.has(element)) element.remove();
    elements.forEach(
      (element, at) => void (body.children[at] === element || body.insertBefore(element, body.children[at])),
    );
    setText(metricHead, metric.label);
    table.classList.toggle(
      "sw-paired",
      rows.some((row) => row.change !== null),
    );
    const partial = rows.find((row) => row.partOfExamples)?.partOfExamples;
    setText(
      footnote,
      partial ? `* On the search's ${count(partial)} examples.` : rows.length ? "" : "Nothing is measured yet.",
    );
  }

  let painted: unknown[] = [];
  return {
    element: h(
      "div",
      { class: "sw-results" },
      tools,
      h("div", { class: "sw-result-sides" }, chart.element, list),
      trained.element,
    ),
    paint(figures) {
      // Nothing moves under the pointer.
      if (view.dragging) return;
      trained.paint();
      const before = view.get("_earlier") ?? [];
      const old = earlier === null ? undefined : before[earlier];
      const shown = old?.results ?? view.get("_results") ?? { rows: [], bound: null, worstShown: null };
      const metric = old?.metric ?? view.get("_model").metric;
      const current = exportedId(view, figures);
      const state = [
        current,
        view.get("_results"),
        view.get("_earlier"),
        old,
        against,
        onlyBest.box.checked,
        chart.size.width,
      ];
      if (state.every((value, index) => value === painted[index])) return;
      const moved = current !== painted[0];
      painted = state;
      menu.set(against, ["size", "speed"]);
      const choices = before.map(({ name }, at) => ({ value: String(at), text: `${at + 1}. ${name}` }));
      sets.set(old ? String(earlier) : PRESENT, [PRESENT, ...choices.reverse()]);
      show(sets.element, before.length > 0);
      chart.draw(shown, metric, against, current);
      paintTable(shown.rows, metric, current);
      const row = moved && current !== undefined && known.get(current)?.element;
      if (
        row &&
        Math.abs(row.offsetTop - list.scrollTop - list.clientHeight / 2) > list.clientHeight / 2 - row.offsetHeight
      )
        list.scrollTop = row.offsetTop - list.clientHeight / 2;
    },
  };
}
