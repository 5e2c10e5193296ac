// The chosen weight or activation: its histogram, its figures, and what narrow formats would lose of it.

import { button, labelled, numberBox, select } from "../shared/controls";
import { h, setAttributes, setText, show } from "../shared/dom";
import { count, decimal } from "../shared/format";
import { shareText } from "../shared/share";
import { histogram } from "./histogram";
import { flagMark } from "./tree-row";
import type { Closeup, Counts, Flag, Format, InspectorView } from "./types";

const MAX_BINS = 512;

function checkbox(view: InspectorView, label: string, help: string, trait: "log_values" | "log_counts") {
  const box = h("input", { type: "checkbox" });
  box.addEventListener("change", () => view.set({ [trait]: box.checked }));
  view.onPaint(() => {
    box.checked = view.get(trait);
  });
  return h("label", { class: "sw-field", title: help }, box, h("span", { class: "sw-muted" }, label));
}

const shareOf = (part: number, whole: number) => (part ? shareText(part / whole) : "0");

function figures({ figures, size }: Counts): HTMLElement[] {
  const text = (value: number | null) => (value === null ? "–" : decimal(value));
  const zeros = figures.zeros ?? 0;
  const entries = [
    ["Min", text(figures.min), "The lowest finite value."],
    ["Max", text(figures.max), "The highest finite value."],
    ["Mean", text(figures.mean), "The mean of the finite values."],
    ["Std", text(figures.std), "The standard deviation of the finite values."],
    ["Zeros", shareOf(zeros, size), `${count(zeros)} values are exactly zero.`],
  ];
  return entries.map(([label, value, title]) =>
    h(
      "div",
      { title },
      h("div", { class: "sw-muted" }, label),
      h("output", { "aria-label": label, "aria-live": "off" }, value),
    ),
  );
}

function losses({ outside, size }: Counts, formats: Format[]): HTMLElement[] {
  const line = (label: string, title: string, side: 0 | 1) =>
    h(
      "div",
      { role: "row" },
      h("span", { role: "rowheader", class: "sw-muted", title }, label),
      ...outside.map((pair) => {
        const kind = side && pair[side] ? "sw-trouble" : "";
        return h(
          "span",
          { role: "cell", class: kind, title: `${count(pair[side])} values` },
          shareOf(pair[side], size),
        );
      }),
    );
  const names = ["Cast to", ...formats.map(({ name }) => name)];
  return [
    h("div", { role: "row", class: "sw-muted" }, ...names.map((name) => h("span", { role: "columnheader" }, name))),
    line("Lost to zero", "Nonzero values that round to zero in this format, without scaling.", 0),
    line("Too large", "Values beyond the largest that this format holds.", 1),
  ];
}

export function closeup(view: InspectorView) {
  const name = h("bdi");
  const title = h("b", { class: "sw-clipped sw-name", role: "heading", "aria-level": 4 }, name);
  const about = h("div", { class: "sw-muted sw-clipped sw-grow" });
  const bins = numberBox({
    label: "Bins",
    refuse: (n) =>
      Number.isInteger(n) && n >= 1 && n <= MAX_BINS ? null : `Bins must be a whole number from 1 to ${MAX_BINS}.`,
    entered: (n) => view.set({ bins: n }),
    complain: (text) => view.complain(text),
  });
  const limits = select("Limits", "Draw the range of a number format, on the log axis where it shows.", (value) =>
    view.set(value === "none" ? { limits: null } : { limits: value, log_values: true, _zoom: null }),
  );
  const chart = histogram(view);
  const magnify = (factor: number) => () => {
    const [from, to] = chart.span();
    const half = (to - from) / 2 / factor;
    chart.zoom([(from + to) / 2 - half, (from + to) / 2 + half]);
  };
  const zooms = [
    setAttributes(button("−", "Zoom out.", magnify(0.5), "sw-small"), { "aria-label": "Zoom out" }),
    setAttributes(button("+", "Zoom in.", magnify(2), "sw-small"), { "aria-label": "Zoom in" }),
    button("Full range", "Show the outliers too.", () => chart.zoom(shown?.counts?.whole ?? null), "sw-small"),
    button("Reset", "Undo the zoom.", () => chart.zoom(null), "sw-small"),
  ];
  const controls = h(
    "div",
    { class: "sw-line sw-wrap sw-in-controls" },
    labelled("Bins", "The number of bars.", bins.element),
    checkbox(view, "Log values", "Show magnitudes on a log axis. Zeros are counted apart.", "log_values"),
    checkbox(view, "Log counts", "Show counts on a log axis, where single values can be seen.", "log_counts"),
    limits.element,
  );
  const caption = h("output", { class: "sw-muted sw-clipped sw-grow", "aria-label": "Counted", "aria-live": "off" });
  const numbers = h("div", { class: "sw-in-figures" });
  const table = h("div", { class: "sw-in-losses", role: "table", "aria-label": "Narrow formats" });
  const flags = h("div", { class: "sw-line sw-wrap sw-in-flags", role: "note", "aria-label": "Flags of this tensor" });
  const under = h("div", { class: "sw-line" }, caption);
  const body = h("div", { class: "sw-in-body" }, controls, chart.element, under, numbers, table, flags);
  const empty = h("div", { class: "sw-muted sw-in-empty" });
  const element = h(
    "div",
    { class: "sw-in-closeup sw-live" },
    h("div", { class: "sw-line" }, title),
    h("div", { class: "sw-line sw-in-zooms" }, about, ...zooms),
    body,
    empty,
  );
  let shown: Closeup | null | undefined;

  function fill(payload: Closeup | null, formats: Format[]): void {
    setText(name, payload ? payload.name + (payload.output ? " output" : "") : "");
    setText(about, payload?.about.join(" · ") ?? "");
    setText(empty, payload ? `Nothing to draw: ${payload.about.at(-1)}.` : "Choose a parameter or an output.");
    show(body, Boolean(payload?.counts));
    about.title = about.textContent;
    for (const zoom of zooms) show(zoom, Boolean(payload?.counts));
    show(empty, !payload?.counts);
    if (!payload?.counts) return;
    numbers.replaceChildren(...figures(payload.counts));
    table.replaceChildren(...losses(payload.counts, formats));
    const found = Object.entries(payload.counts.flags).map(([flag, title]) =>
      h("span", {}, flagMark(flag as Flag), ` ${title}`),
    );
    flags.replaceChildren(...(found.length ? found : [h("span", { class: "sw-muted" }, "Nothing is flagged.")]));
  }

  return {
    element,
    paint(formats: Format[]) {
      const payload = view.get("_closeup");
      if (payload !== shown) fill(payload, formats);
      shown = payload;
      bins.set(view.get("bins"));
      limits.set(view.get("limits") ?? "none", ["none", ...formats.map((format) => format.name)]);
      const current = payload?.name === (view.get("activation") ?? view.get("layer"));
      const counted = !payload?.counts || payload.counts.log === view.get("log_values");
      element.classList.toggle("sw-in-waiting", payload !== null && !(current && counted));
      const format = formats.find((each) => each.name === view.get("limits"));
      if (payload?.counts) setText(caption, chart.paint(payload.name, payload.counts, format));
    },
  };
}
