// The map's rows by name, with their figures.

import { perPayload } from "../shared/binary";
import { clamp, h, onKeys, setAttributes, setText } from "../shared/dom";
import { decimal } from "../shared/format";
import { virtualList } from "../shared/virtual-list";
import type { Survey } from "./layers";
import type { LabView, Layers } from "./types";
import { bitsText, shareText } from "./words";

const HEADINGS = {
  Module: "In the order in which the values are made.",
  Tensor: "A module's output, a matrix product inside it, or the gradient of one of those or of a parameter.",
  Largest: "The largest magnitude. A gradient is multiplied by the scale.",
  "Bits left": "How often the largest value can double before it overflows.",
  Overflowed: "The share of the values that are too large for the format.",
  Lost: "The share of the values that round to zero in the format.",
};

const rowsOf = perPayload(({ modules }: Layers) => modules.map((name, place) => ({ name, place })));

export function layerTable(view: LabView, choose: (row: number) => void) {
  const prefix = `sw-layer-${Math.random().toString(36).slice(2)}-`;
  const list = virtualList(view, ({ name, place }: { name: string; place: number }) => {
    const cells = Object.keys(HEADINGS).map(() => h("span", { role: "gridcell", class: "sw-clipped" }));
    cells[0].classList.add("sw-name");
    cells[0].append(h("bdi", {}, name));
    const element = h("div", { class: "sw-layer-row", role: "row", id: prefix + place }, ...cells);
    element.addEventListener("click", () => choose(place));
    return { element, cells };
  });
  list.element.tabIndex = -1;
  const headers = Object.entries(HEADINGS).map(([label, title]) => h("span", { role: "columnheader", title }, label));
  const head = h("div", { class: "sw-layer-row sw-layer-head sw-muted", role: "row" }, ...headers);
  const attributes = { class: "sw-layer-table sw-live", role: "grid", "aria-label": "Layers", tabindex: 0 };
  const element = h("div", attributes, head, list.element);
  let [current, length, revealed]: [number, number, object | null] = [0, 1, null];
  const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -6, PageDown: 6, Home: -Infinity, End: Infinity };
  const move = (offset: number) => () => {
    current = clamp(current + offset, 0, length - 1);
    choose(current);
  };
  onKeys(element, Object.fromEntries(Object.entries(moves).map(([key, offset]) => [key, move(offset)])));

  return {
    element,
    /** A new `choice` scrolls its row into view. */
    paint(survey: Survey, choice: { row: number }) {
      [current, length] = [choice.row, survey.length];
      const near = [1, -1, 0].map((offset) => clamp(current + offset, 0, length - 1));
      if (choice !== revealed && near.every((row) => list.reveal(row, length))) revealed = choice;
      for (const [{ name, place }, { element: line, cells }] of list.show(rowsOf(survey.layers))) {
        const [overflowed, lost] = [survey.share("overflowed", place), survey.share("lost", place)];
        const texts = [survey.what(place), decimal(2 ** survey.top(place)), bitsText(survey.bits(place))];
        for (const [i, text] of [...texts, shareText(overflowed), shareText(lost)].entries())
          setText(cells[i + 1], text);
        setAttributes(line, { "aria-selected": String(place === current) });
        setAttributes(cells[0], { title: `${name} (${survey.layers.types[place]})` });
        line.classList.toggle("sw-trouble", overflowed > 0);
      }
      setAttributes(element, { "aria-activedescendant": prefix + current });
    },
  };
}
