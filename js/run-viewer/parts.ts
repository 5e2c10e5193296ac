// Small pieces that the panels share.

import { cssColour, swatch } from "../shared/chart";
import { h, isolated, setText } from "../shared/dom";
import type { Logged } from "./types";

export function checkbox(label: string, help: string, changed: (on: boolean) => void) {
  const box = h("input", { type: "checkbox", class: "sw-runs-check" });
  box.addEventListener("change", () => changed(box.checked));
  return { element: h("label", { class: "sw-field", title: help }, box, label), box };
}

/** Names say most at their end, so they are cut at the front. */
export function clippedName(name: string, kind = ""): HTMLElement {
  return h("span", { class: `sw-clipped sw-name ${kind}`, title: name }, h("bdi", {}, name));
}

export const runLabel = (run: string) => (run === "." ? "the top folder" : run);

/** Torch's default names differ only at the front, so an ending that other runs share is the first to be cut. */
export function runName(run: string, kind = "") {
  const [label, head, tail] = [runLabel(run), h("bdi"), h("span", { class: "sw-clipped sw-runs-ending" })];
  const front = h("span", { class: "sw-clipped sw-name" }, head);
  const element = h("span", { class: `sw-runs-name ${kind}`, title: label }, front, tail);
  let shown: string | null = null;
  return {
    element,
    set(ending = "") {
      if (ending === shown) return;
      shown = ending;
      setText(head, label.slice(0, label.length - ending.length));
      setText(tail, ending);
      element.style.setProperty("--sw-ending", `${Math.min(ending.length, 6)}ch`);
    },
  };
}

export function card(tag: string, ...content: HTMLElement[]): HTMLElement {
  const title = h("b", { class: "sw-line", role: "heading", "aria-level": 4 }, clippedName(tag));
  return h("div", { class: "sw-runs-card", role: "group", "aria-label": tag }, title, ...content);
}

/** A run's colour and name, and then its figures and `buttons`, which move to a row of their own if need be. */
export function runLine(run: string, ...buttons: HTMLElement[]) {
  const trouble = h("span", { class: "sw-muted sw-trouble", title: "These are gaps in the curve." });
  const [mark, name] = [swatch(0), runName(run)];
  const figures = h("output", { class: "sw-muted", "aria-live": "off", "aria-label": run });
  return {
    element: h(
      "div",
      { class: "sw-runs-line" },
      h("div", { class: "sw-runs-label" }, mark, name.element, trouble),
      h("div", { class: "sw-runs-reading" }, isolated("sw-runs-figures", figures), ...buttons),
    ),
    trouble,
    set({ ending }: Logged, colour: number, text: string) {
      name.set(ending);
      mark.style.background = cssColour(colour);
      setText(figures, text);
    },
  };
}

/** Keeps `parent`'s children in step with a list. A child that stays keeps its element, and so its focus. */
export function keyed<Part extends { element: HTMLElement; close?(): void }>(parent: HTMLElement) {
  let parts = new Map<string, Part>();
  return <Item>(items: readonly Item[], key: (item: Item) => string, make: (item: Item) => Part): Part[] => {
    const next = new Map(items.map((item) => [key(item), parts.get(key(item)) ?? make(item)]));
    for (const [name, part] of parts) {
      if (next.has(name)) continue;
      part.close?.();
      part.element.remove();
    }
    parts = next;
    return [...next.values()].map((part, i) => {
      if (parent.children[i] !== part.element) parent.insertBefore(part.element, parent.children[i] ?? null);
      return part;
    });
  };
}

export const runOf = (logged: Logged) => logged.run;

/** True when any of the values is another than at the last call. */
export function changes(): (...values: unknown[]) => boolean {
  let last: unknown[] | null = null;
  return (...values) => {
    const changed = last?.length !== values.length || values.some((value, i) => !Object.is(value, last?.[i]));
    last = values;
    return changed;
  };
}
