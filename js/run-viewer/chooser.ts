// The lists to choose runs and tags from.

import { cssColour, swatch } from "../shared/chart";
import { button } from "../shared/controls";
import { h, setAttributes, setText } from "../shared/dom";
import { count } from "../shared/format";
import { ROW_HEIGHT, virtualList } from "../shared/virtual-list";
import { changes, clippedName, runLabel, runName } from "./parts";
import type { RunView } from "./types";

const HELP = {
  runs: "A run is one folder of event files.",
  tags: "A tag is the name that a series was logged under.",
};

export function chooser(view: RunView, trait: "runs" | "tags", title: string) {
  const filter = h("input", { type: "search", placeholder: "Filter…", "aria-label": `Filter ${trait}` });
  const tally = h("span", { class: "sw-muted sw-grow sw-clipped" });
  const newList = changes();
  let matching: string[] = [];
  let chosen: readonly string[] = [];
  const choose = (names: string[]) => {
    chosen = names;
    view.set({ [trait]: names });
  };

  const list = virtualList(view, (name: string) => {
    const label = trait === "runs" ? runLabel(name) : name;
    const box = h("input", { type: "checkbox", class: "sw-runs-check", "aria-label": label });
    box.addEventListener("change", () => {
      const others = chosen.filter((each) => each !== name);
      choose(box.checked ? [...others, name] : others);
    });
    const mark = trait === "runs" ? swatch(0) : h("span", { class: "sw-muted" });
    const run = trait === "runs" ? runName(name, "sw-grow") : null;
    const text = run?.element ?? clippedName(label, "sw-grow");
    return { element: h("label", { class: "sw-runs-choice" }, box, text, mark), box, mark, run };
  });
  setAttributes(list.element.children[0], { role: "group", "aria-label": title });
  filter.addEventListener("input", view.repaint);

  const all = button(
    "All",
    `Show the ${trait} that match the filter, and no others.`,
    () => choose(matching),
    "sw-small",
  );
  const none = button("None", `Show no ${trait}.`, () => choose([]), "sw-small");
  setAttributes(all, { "aria-label": `All ${trait}` });
  setAttributes(none, { "aria-label": trait === "runs" ? "None of the runs" : "None of the tags" });
  const head = h("div", { class: "sw-line" }, h("b", { title: HELP[trait] }, title), tally, all, none);
  return {
    element: h("div", { class: `sw-runs-chooser sw-runs-chooser-${trait}` }, head, filter, list.element),
    /** `marks` holds a run's colour, or a word on a tag's kind. */
    paint(
      names: readonly string[],
      ticked: readonly string[],
      marks: ReadonlyMap<string, number | string>,
      endings?: ReadonlyMap<string, string>,
    ) {
      const wanted = filter.value.trim().toLowerCase();
      chosen = ticked;
      if (newList(names, wanted)) matching = names.filter((name) => name.toLowerCase().includes(wanted));
      list.element.style.setProperty("--sw-rows", `${Math.max(names.length, 1) * ROW_HEIGHT}px`);
      setText(tally, `${count(chosen.length)} of ${count(names.length)}`);
      for (const [name, { box, mark, run }] of list.show(matching)) {
        run?.set(endings?.get(name));
        const value = marks.get(name);
        box.checked = chosen.includes(name);
        if (trait === "tags") setText(mark, String(value ?? ""));
        else mark.style.background = typeof value === "number" ? cssColour(value) : "";
      }
    },
  };
}
