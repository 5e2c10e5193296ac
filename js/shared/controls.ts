// Form controls. The visible label of each is its accessible name, and `help` is its tooltip.

import { h, onKeys, setAttributes } from "./dom";
import { shifted } from "./format";
import { typedNumber } from "./typed-number";

export interface Control<T> {
  element: HTMLElement;
  set(value: T): void;
}

export function button(label: string, help: string, clicked: () => void, kind = ""): HTMLButtonElement {
  const element = h("button", { type: "button", class: `sw-button ${kind}`, title: help }, label);
  element.addEventListener("click", clicked);
  return element;
}

/** For an action that must not happen twice, such as Save or Start: a double click counts once. */
export function actionButton(label: string, help: string, clicked: () => void, kind = ""): HTMLButtonElement {
  const element = button(label, help, () => {}, kind);
  element.addEventListener("click", (event) => event.detail < 2 && clicked());
  return element;
}

export function labelled(label: string, help: string, ...controls: (HTMLElement | string)[]): HTMLElement {
  return h("label", { class: "sw-field", title: help }, h("span", { class: "sw-muted" }, label), ...controls);
}

export function tick(label: string, help: string) {
  const box = h("input", { type: "checkbox" });
  return { box, element: h("label", { class: "sw-field", title: help }, box, label) };
}

export interface Choice {
  value: string;
  /** What is shown, if that is not the value. */
  text?: string | null;
  /** Why it cannot be chosen now. */
  refusal?: string | null;
}

export function select(label: string, help: string, chosen: (value: string) => void) {
  const menu = h("select", { "aria-label": label });
  menu.addEventListener("change", () => chosen(menu.value));
  let offered = "";
  return {
    element: labelled(label, help, menu),
    set(value: string, choices: readonly (string | Choice)[]) {
      if (offered !== JSON.stringify(choices)) {
        offered = JSON.stringify(choices);
        menu.replaceChildren(...choices.map((each) => option(typeof each === "string" ? { value: each } : each)));
      }
      if (menu.value !== value) menu.value = value;
    },
  };
}

function option({ value, text, refusal }: Choice): HTMLOptionElement {
  return h("option", refusal ? { value, disabled: "", title: refusal } : { value }, text ?? value);
}

/**
 * A box for a number, whose `read` gives that or a sentence on why there is none. `unit` may be typed after it.
 * The browser's own number input drops the characters that it does not know, and so makes 210 of 2^10.
 */
export function numberInput(label: string, unit = "") {
  const attributes = { type: "text", role: "spinbutton", autocomplete: "off", spellcheck: "false" };
  const box = h("input", { ...attributes, class: "sw-number", "aria-label": label });
  const read = () => typedNumber(label, unit ? box.value.replace(new RegExp(`${unit}\\s*$`), "") : box.value);
  const step = (change: number) => {
    const value = read();
    if (typeof value === "string") return;
    box.value = String(Number((value + change).toPrecision(15)));
    box.dispatchEvent(new Event("change", { bubbles: true }));
  };
  onKeys(box, { ArrowUp: () => step(1), ArrowDown: () => step(-1) });
  return { box, read };
}

interface NumberBoxOptions {
  label: string;
  unit?: string;
  /** Why a value cannot be taken, if it cannot. */
  refuse(value: number): string | null;
  entered(value: number): void;
  complain(text: string): void;
}

/** Takes a value on Enter or on leaving. A refused one is explained, and the last good one comes back. */
export function numberBox({ label, unit, refuse, entered, complain }: NumberBoxOptions): Control<number> {
  const { box, read } = numberInput(label, unit);
  let [good, typing] = ["", false];
  box.addEventListener("input", () => {
    typing = true;
  });
  box.addEventListener("change", () => {
    typing = false;
    const value = read();
    const refusal = typeof value === "string" ? value : refuse(value);
    if (refusal === null) return entered(Number(value));
    box.value = good;
    complain(refusal);
  });
  box.addEventListener("blur", () => {
    typing = false;
  });
  return {
    element: h("div", { class: "sw-number-box" }, box),
    set(value) {
      good = String(value);
      if (!typing && box.value !== good) box.value = good;
    },
  };
}

/** A box that shows a fraction from 0 to 1 as a percentage. */
export function percentBox({ label, entered, complain }: Omit<NumberBoxOptions, "refuse">): Control<number> {
  const box = numberBox({
    label,
    unit: "%",
    refuse: (value) => (value >= 0 && value <= 100 ? null : `${label} must be from 0 to 100%, not ${value}%.`),
    entered: (value) => entered(shifted(value, -2)),
    complain,
  });
  return { element: box.element, set: (share) => box.set(shifted(share, 2)) };
}

export interface Range {
  min: number;
  max: number;
  step: number;
}

export function slider(label: string, range: Range, moved: (value: number) => void) {
  const input = h("input", { type: "range", class: "sw-slider", "aria-label": label, ...range });
  input.addEventListener("input", () => moved(input.valueAsNumber));
  return {
    element: input,
    set(value: number, text: string, now: Range = range) {
      setAttributes(input, { ...now, "aria-valuetext": text });
      if (input.valueAsNumber !== value) input.valueAsNumber = value;
      input.style.backgroundSize = `${(100 * (value - now.min)) / (now.max - now.min || 1)}% 5px, 100% 5px`;
    },
  };
}
