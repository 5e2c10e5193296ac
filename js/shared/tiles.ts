import { h, setAttributes, setText } from "./dom";

/** A headline figure with a note below. It is not announced by itself: during a drag it changes every frame. */
export function tile(label: string, help: string) {
  const name = h("div", { class: "sw-muted sw-clipped" });
  const value = h("output", { class: "sw-figure", "aria-live": "off" });
  const note = h("div", { class: "sw-muted sw-clipped" });
  const element = h("div", { class: "sw-tile" }, name, value, note);
  const rename = (newLabel: string, newHelp: string) => {
    setText(name, newLabel);
    setAttributes(value, { "aria-label": newLabel });
    setAttributes(element, { title: newHelp });
  };
  rename(label, help);
  return {
    element,
    rename,
    set(figure: string, noteText: string) {
      setText(value, figure);
      setText(note, noteText);
    },
  };
}
