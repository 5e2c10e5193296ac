// The Share… button, and the form that it opens. Its other half is widgets/common/sharing.py.

import { actionButton, labelled, tick } from "./controls";
import { disclosure } from "./disclosure";
import { h, needsKernel, onKeys, setText, show } from "./dom";
import type { View } from "./view";

const HELP = "Write one HTML file in which the sliders work without Python or a network.";

export interface Sharing {
  file: string;
  /** What a reader of the page gets to see. */
  holds: string;
  hasExamples?(): boolean;
}

export function sharing(view: View, { file, holds, hasExamples }: Sharing) {
  const path = h("input", { type: "text", class: "sw-grow", value: file, spellcheck: "false" });
  const field = labelled("File", "Where the kernel runs.", path);
  field.classList.add("sw-grow");
  const overwrite = tick("Overwrite", "Replace a file of this name.");
  const quote = tick("Quote examples", "Name your examples and show up to 40 of them, with what the models answer.");
  const submit = () => {
    if (write.disabled) return;
    if (!path.value.trim()) return view.complain("Type the name of the page's file.");
    const quoteExamples = !quote.element.hidden && quote.box.checked;
    const wanted = { path: path.value, overwrite: overwrite.box.checked, quoteExamples };
    view.click("share", wanted, { once: true });
  };
  onKeys(path, { Enter: submit });
  const write = actionButton("Write page", HELP, submit, "sw-primary");
  const written = h("div", { class: "sw-share-line", role: "status", "aria-label": "Page" });
  const warning = h("div", { class: "sw-share-line sw-muted", role: "note", "aria-label": "Before you share" }, holds);
  const attributes = { class: "sw-row sw-wrap sw-inset", role: "group", "aria-label": "Share" };
  const form = h("div", attributes, field, overwrite.element, quote.element, write, warning, written);
  const { opener } = disclosure("Share…", HELP, form);
  view.onPaint(() => {
    const shared = view.get("_shared");
    write.disabled = Boolean(view.get("_progress")?.some((job) => job.lane === "share"));
    show(quote.element, Boolean(hasExamples?.()));
    show(written, Boolean(shared));
    setText(written, shared ? `Wrote ${shared.path} (${(shared.bytes / 1e6).toFixed(1)} MB).` : "");
  });
  needsKernel(opener);
  return { opener, form };
}
