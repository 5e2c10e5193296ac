// The tabs under the controls: the shape, the masks, what the models answer, and the results.

import { h, onKeys, setAttributes, show } from "../shared/dom";
import type { Panel } from "./figures";
import type { ExplorerView, Traits } from "./types";

export interface Tab {
  name: Traits["_tab"];
  label: string;
  help: string;
  kind: string;
  panels: Panel[];
  offered(): boolean;
}

export function tabs(view: ExplorerView, all: Tab[]): Panel {
  const offered = () => pages.filter((page) => page.offered());
  const chosen = () => offered().find((page) => page.name === view.get("_tab"))?.name ?? "masks";
  const pages = all.map((tab) => {
    const head = h("button", { type: "button", role: "tab", class: "sw-plain sw-tab", title: tab.help }, tab.label);
    head.addEventListener("click", () => view.set({ _tab: tab.name }));
    const attributes = { class: `sw-section ${tab.kind}`, role: "tabpanel", "aria-label": `${tab.label} tab` };
    return { ...tab, head, body: h("div", attributes, ...tab.panels.map((panel) => panel.element)) };
  });
  const heads = pages.map((page) => page.head);
  const bar = h("div", { class: "sw-row sw-tabs", role: "tablist", "aria-label": "Views", hidden: "" }, ...heads);
  const moveBy = (offset: number) => () => {
    const open = offered();
    const next = open.at((open.findIndex((page) => page.name === chosen()) + offset) % open.length)!;
    view.set({ _tab: next.name });
    next.head.focus();
  };
  onKeys(bar, { ArrowLeft: moveBy(-1), ArrowRight: moveBy(1) });
  return {
    element: h("div", {}, bar, ...pages.map((page) => page.body)),
    paint(figures, due) {
      const [open, current] = [offered(), chosen()];
      show(bar, open.length > 1);
      for (const { name, head, body, panels } of pages) {
        const isChosen = name === current;
        show(
          head,
          open.some((page) => page.name === name),
        );
        setAttributes(head, { "aria-selected": String(isChosen), tabindex: isChosen ? 0 : -1 });
        body.classList.toggle("sw-behind", !isChosen);
        if (isChosen) for (const panel of panels) panel.paint(figures, due);
      }
    },
  };
}
