// The progress of background work, and errors in words.

import { button } from "./controls";
import { h, setText, show } from "./dom";
import type { View } from "./view";

/** Sits in the header, where it moves nothing else. */
export function progressLine(view: View): HTMLElement {
  const label = h("span", { class: "sw-muted sw-clipped" });
  const bar = h("progress", { "aria-label": "Progress" });
  const cancel = button("Cancel", "Stop all work that is under way, and keep what is shown.", () => {
    // Work that is not shown would take the place of what was stopped, as if the click had done nothing.
    for (const { lane } of view.get("_progress") ?? []) view.send("cancel", { lane });
  });
  const line = h("div", { class: "sw-progress", hidden: "" }, label, bar, cancel);
  view.onPaint(() => {
    const job = view.get("_progress")?.[0];
    const waiting = view.keptWaiting;
    show(line, waiting || Boolean(job));
    if (!waiting && !job) return;
    // A busy kernel would not hear Cancel either.
    show(cancel, !waiting);
    setText(label, waiting ? "Waiting for the kernel…" : `${job?.label}…`);
    if (waiting || !job || job.done === null) bar.removeAttribute("value");
    else bar.value = job.done;
  });
  return line;
}

export function errorBanner(view: View): HTMLElement {
  const text = h("span", { class: "sw-grow" });
  let announced: string | null = null;
  const dismiss = button("Dismiss", "Hide this message.", () => view.dismiss());
  const banner = h("div", { class: "sw-row sw-banner sw-trouble", role: "alert", hidden: "" }, text, dismiss);
  view.onPaint(() => {
    // It takes room, so it neither comes nor goes under the pointer.
    if (view.dragging) return;
    const error = view.get("_error");
    const message = view.complaint ?? (error && error.at !== view.dismissedAt ? error.text : null);
    show(banner, message !== null);
    setText(text, message ?? "");
    // The control that was just used may be a screen away from the banner.
    const shown = message && `${error?.at} ${message}`;
    if (shown && shown !== announced && view.root.matches(":focus-within")) banner.scrollIntoView({ block: "nearest" });
    announced = shown;
  });
  return banner;
}

/** While a large model is not all read. Once that work has stopped, a button starts it again. */
export function unfinishedLine(view: View, text: string) {
  const resume = button("Make exact", "Read the rest of the weights.", () => view.send("refine", {}), "sw-small");
  const attributes = { class: "sw-row sw-muted", role: "note", "aria-label": "Not exact yet", hidden: "" };
  const element = h("div", attributes, h("span", { class: "sw-grow" }, text), resume);
  return {
    element,
    paint(unfinished: boolean) {
      // It takes room, so it does not go under the pointer.
      if (!view.dragging) show(element, unfinished);
      resume.style.visibility = !unfinished || view.get("_progress")?.length ? "hidden" : "";
    },
  };
}
