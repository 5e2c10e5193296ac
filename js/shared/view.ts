// One widget on the page: its traits, its theme, and a single repaint per frame whatever has changed.

import type { AnyModel } from "@anywidget/types";
import { h } from "./dom";
import { keepingFocus } from "./focus";
import { Link, type Message } from "./link";
import type { Status } from "./protocol";
import { hostIsDark, type Palette, readPalette, watchTheme } from "./theme";
import { WriteLog } from "./writes";

/** The class under which build.mjs has nested this widget's styles. */
declare const STYLE_SCOPE: string | undefined;

const SAVE_EVERY_MILLISECONDS = 100;
// Longer than the pause between saves, so that a run of them is not slowed by messages.
const REPEAT_AFTER_MILLISECONDS = 250;

// An idle kernel answers sooner than this.
const SLOW_ANSWER_MILLISECONDS = 400;
const KERNEL_GONE = "The kernel is gone, as after a restart. Run the cell again to get a working widget.";

// Messages that no click stands behind.
const UNASKED = ["hold"];

/** An output is null until the kernel has sent it. */
export type Sent<Outputs> = { [Name in keyof Outputs]-?: Outputs[Name] | null };
export type BaseTraits = Sent<Status>;

export interface Size {
  width: number;
  height: number;
}

/** A notebook takes arrows, Enter and letters as commands of its own. It keeps Escape, Shift+Enter and the like. */
function keepFromNotebook(event: KeyboardEvent): void {
  const editing = (event.ctrlKey || event.metaKey) && /^[acvxyz]$/i.test(event.key);
  const command = event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter");
  if (editing || !(command || event.key === "Escape")) event.stopPropagation();
}

/** Asking a font for tabular digits slows the layout of every text, so it is only done where they differ. */
function digitsAreUneven(): boolean {
  const context = document.createElement("canvas").getContext("2d");
  if (!context) return true;
  context.font = "13px system-ui, sans-serif";
  return new Set([..."0123456789"].map((digit) => context.measureText(digit.repeat(8)).width)).size > 1;
}

export class View<Traits extends BaseTraits = BaseTraits> {
  readonly root = h("div", { class: "sw" });
  /** A mistake that the browser caught by itself. */
  complaint: string | null = null;
  /** The time of the last of the kernel's errors that is no longer shown. */
  dismissedAt = 0;
  /** Whether a mouse button or a finger is down in the widget. */
  dragging = false;
  /** The state that a click acts on. A widget that has such clicks sets this. */
  onScreen: () => object = () => ({});
  /** Adds what must go along with a write. A widget whose controls depend on each other sets this. */
  amend: (traits: Partial<Traits>) => Partial<Traits> = (traits) => traits;
  private colours: Palette | null = null;
  private painters: (() => void)[] = [];
  private cleanups: (() => void)[] = [];
  private frame = 0;
  private savedAt = Number.NEGATIVE_INFINITY;
  private saveTimer = 0;
  private repeatTimer = 0;
  private readonly link: Link;
  private kernelGone = false;
  /** The requests that the kernel has not come to yet, and whether each has waited long enough to say so. */
  private readonly waiting = new Set<{ key: string; slow: boolean }>();
  private readonly writes = new WriteLog();
  /** Kept here too, because the kernel's echo of an older value would overwrite them in the model. */
  private unsaved: Partial<Traits> = {};

  constructor(
    readonly model: AnyModel,
    host: HTMLElement,
    label: string,
  ) {
    this.root.classList.toggle("sw-uneven-digits", digitsAreUneven());
    this.root.classList.toggle("sw-page", this.isPage);
    this.root.setAttribute("role", "region");
    this.root.setAttribute("aria-label", label);
    host.append(h("div", { class: typeof STYLE_SCOPE === "string" ? STYLE_SCOPE : "" }, this.root));
    this.link = new Link(this.transmit, model.get("_update_number"), () => !this.dragging && !document.hidden);
    this.listen("change", this.repaint);
    this.listen("change:_update_number", () => this.link.updated(model.get("_update_number")));
    this.listen("msg:custom", (message: Message) => this.link.heard(message));
    this.followPage();
    // Once another control has been changed, an error on screen is about a state that is gone.
    const moveOn = ({ target }: Event) =>
      !(target as Element).matches('[type="text"]:not([role="spinbutton"])') && this.dismiss();
    this.root.addEventListener("change", moveOn, true);
    this.root.addEventListener("keydown", keepFromNotebook);
    // The user may be about to run a cell.
    this.root.addEventListener("focusout", this.repeatWrites);
    this.onClose(() => clearTimeout(this.repeatTimer));
    this.root.addEventListener("pointerdown", this.followPointer, true);
    for (const type of ["pointerup", "pointercancel"] as const) {
      const release = (event: PointerEvent) => this.dragging && this.followPointer(event);
      addEventListener(type, release, true);
      this.onClose(() => removeEventListener(type, release, true));
    }
    this.onClose(watchTheme(this.followTheme));
    this.followTheme();
  }

  /** Whether it stands in a saved page, where there is no kernel. */
  get isPage(): boolean {
    return Boolean(this.model.get("_is_page"));
  }

  get<K extends keyof Traits & string>(name: K): Traits[K] {
    return name in this.unsaved ? (this.unsaved[name] as Traits[K]) : this.model.get(name);
  }

  /** For values of which only the newest matters. */
  set(changes: Partial<Traits>): void {
    const traits = this.amend(changes);
    this.complaint = null;
    for (const [name, value] of Object.entries(traits)) this.model.set(name, value);
    Object.assign(this.unsaved, traits);
    this.saveSoon();
    this.repaint();
  }

  /** For requests that must each count. The kernel has every earlier write before it handles one. */
  send(type: string, content: object = {}, buffers?: ArrayBuffer[]): void {
    this.transmit({ type, ...content }, buffers);
    this.link.expectNews();
    if (this.kernelGone && !UNASKED.includes(type)) this.complain(KERNEL_GONE);
  }

  /** Like `send`, and the widget says so if the kernel keeps it waiting. `once` drops it while an equal one waits. */
  async request(type: string, content: object = {}, { once = false } = {}): Promise<void> {
    const entry = { key: JSON.stringify([type, content]), slow: false };
    if (once && !this.kernelGone && [...this.waiting].some(({ key }) => key === entry.key)) return;
    this.dismiss();
    const answer = this.link.request({ type, ...content });
    if (this.kernelGone) return this.complain(KERNEL_GONE);
    this.waiting.add(entry);
    const timer = setTimeout(() => {
      entry.slow = true;
      this.repaint();
    }, SLOW_ANSWER_MILLISECONDS);
    await answer;
    clearTimeout(timer);
    this.waiting.delete(entry);
    this.link.expectNews();
    this.repaint();
  }

  /** Whether a request is waiting for a kernel that is busy. */
  get keptWaiting(): boolean {
    return this.waiting.size > 0 && !this.kernelGone && [...this.waiting].some(({ slow }) => slow);
  }

  /** For a request that acts on what is on screen. The kernel's own state may have moved on by the time it arrives. */
  click(type: string, content: object = {}, options: { once?: boolean } = {}): void {
    this.request(type, { ...content, state: this.onScreen() }, options);
  }

  /** Takes away the error that is on screen. */
  dismiss(): void {
    const at = this.get("_error")?.at;
    if (at !== undefined && at !== this.dismissedAt) {
      this.dismissedAt = at;
      this.transmit({ type: "dismiss", at });
    }
    this.complain(null);
  }

  complain(text: string | null): void {
    this.complaint = text;
    this.repaint();
  }

  get palette(): Palette {
    // Until the style sheet has arrived and the widget is attached, there is nothing worth remembering.
    if (!this.colours?.accent) this.colours = readPalette(this.root);
    return this.colours;
  }

  onPaint(painter: () => void): void {
    this.painters.push(painter);
    this.repaint();
  }

  onClose(cleanup: () => void): void {
    this.cleanups.push(cleanup);
  }

  /** The element's size, kept up to date, so that painting never has to ask for a layout. */
  measure(element: Element): Size {
    const size = { width: 0, height: 0 };
    const observer = new ResizeObserver(([{ contentRect }]) => {
      size.width = contentRect.width;
      size.height = contentRect.height;
      this.repaint();
    });
    observer.observe(element);
    this.onClose(() => observer.disconnect());
    return size;
  }

  readonly repaint = (): void => {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      keepingFocus(this.root, () => {
        for (const painter of this.painters) painter();
      });
    });
  };

  readonly close = (): void => {
    this.painters = [];
    for (const cleanup of this.cleanups) cleanup();
  };

  private listen(event: string, listener: (message: Message) => void): void {
    this.model.on(event, listener);
    this.onClose(() => this.model.off(event, listener));
  }

  /** The kernel stops working for a widget that has no view left. A page that is left removes none by itself. */
  private followPage(): void {
    const leave = () => this.link.close();
    const comeBack = () => this.link.open();
    addEventListener("pagehide", leave);
    addEventListener("pageshow", comeBack);
    this.onClose(() => {
      removeEventListener("pagehide", leave);
      removeEventListener("pageshow", comeBack);
      leave();
    });
    comeBack();
  }

  private readonly transmit = (message: object, buffers?: ArrayBuffer[]): void => {
    this.save();
    try {
      this.model.send({ ...message, writes: this.writes.repeat() }, undefined, buffers);
    } catch {
      this.kernelGone = true; // its comms are disposed of with it
    }
  };

  /**
   * Each message makes the notebook redraw its kernel status, which costs a frame. So a drag only reaches the kernel
   * when it pauses or ends, unless Python code observes the widget.
   */
  private saveSoon(): void {
    const quiet = this.dragging && !this.get("_observed");
    const wait = quiet ? SAVE_EVERY_MILLISECONDS : this.savedAt + SAVE_EVERY_MILLISECONDS - performance.now();
    clearTimeout(this.saveTimer);
    if (wait > 0) this.saveTimer = setTimeout(this.save, wait);
    else this.save();
  }

  private readonly save = (): void => {
    const unsaved = Object.entries(this.unsaved);
    if (!unsaved.length) return;
    for (const [name, value] of unsaved) this.model.set(name, value);
    this.model.set("_write_numbers", this.writes.record(this.unsaved));
    [this.unsaved, this.savedAt] = [{}, performance.now()];
    this.model.save_changes();
    this.link.expectNews();
    clearTimeout(this.repeatTimer);
    if (!this.dragging) this.repeatTimer = setTimeout(this.repeatWrites, REPEAT_AFTER_MILLISECONDS);
  };

  /** So that a cell which is queued next sees what is on screen. */
  private readonly repeatWrites = (): void => {
    if (this.dragging) return;
    this.save();
    if (this.writes.hasUnrepeated) this.send("writes");
  };

  private readonly followPointer = ({ type, target, button }: PointerEvent): void => {
    // A menu that opens takes the release for itself.
    this.dragging = type === "pointerdown" && button === 0 && !(target instanceof HTMLSelectElement);
    this.save();
    this.repeatWrites();
    this.repaint();
  };

  private readonly followTheme = (): void => {
    const theme = hostIsDark() ? "dark" : "light";
    if (this.root.dataset.theme === theme) return;
    this.root.dataset.theme = theme;
    this.colours = null;
    this.repaint();
  };
}
