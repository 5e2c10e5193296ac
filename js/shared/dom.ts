// Building and updating elements. Text only ever goes in as text, so no name can become markup.

type Attributes = Record<string, string | number>;
type Child = Node | string;

export function setAttributes<E extends Element>(element: E, attributes: Attributes): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (element.getAttribute(name) !== String(value)) element.setAttribute(name, String(value));
  }
  return element;
}

export function h<K extends keyof HTMLElementTagNameMap>(tag: K, attributes: Attributes = {}, ...children: Child[]) {
  const element = setAttributes(document.createElement(tag), attributes);
  element.append(...children);
  return element;
}

export function svg<K extends keyof SVGElementTagNameMap>(tag: K, attributes: Attributes = {}, ...children: Child[]) {
  const element = setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  element.append(...children);
  return element;
}

/** Leaves the node in place, which spares the browser most of a layout during a drag. */
export function setText(element: Element, text: string): void {
  const node = element.firstChild;
  if (!(node instanceof Text) || node.nextSibling) element.textContent = text;
  else if (node.data !== text) node.data = text;
}

/**
 * Holds content that changes every frame. A block of fixed size, that is itself no flex or grid item, is laid out
 * alone; without it each change lays out the whole notebook again.
 */
export function isolated(kind: string, ...children: Child[]): HTMLElement {
  return h("div", { class: kind }, h("div", { class: "sw-isolated" }, ...children));
}

export function show(element: HTMLElement, shown: boolean): void {
  if (element.hidden === shown) element.hidden = !shown;
}

/** These stay hidden in a page, whatever `show` says. */
export function needsKernel(...elements: Element[]): void {
  for (const element of elements) element.setAttribute("data-needs-kernel", "");
}

export function clamp(value: number, low: number, high: number): number {
  return Math.min(Math.max(value, low), high);
}

export interface Drag {
  start?(event: PointerEvent): void;
  move(event: PointerEvent): void;
  end?(): void;
}

export function onDrag(element: HTMLElement, drag: Drag): void {
  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    event.stopPropagation();
    element.setPointerCapture(event.pointerId);
    drag.start?.(event);
  });
  element.addEventListener("pointermove", (event) => {
    if (element.hasPointerCapture(event.pointerId)) drag.move(event);
  });
  element.addEventListener("lostpointercapture", (event) => {
    if (event.target === element) drag.end?.();
  });
}

/** Runs the action for a pressed key, unless it is typed into a box inside the element. Escape always counts. */
export function onKeys(element: HTMLElement, actions: Record<string, () => void>): void {
  element.addEventListener("keydown", (event) => {
    if (event.target !== element && event.target instanceof HTMLInputElement && event.key !== "Escape") return;
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key]();
  });
}
