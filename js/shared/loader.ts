// The Load button, and the form that it opens.

import { actionButton, labelled } from "./controls";
import { disclosure } from "./disclosure";
import { h, onKeys } from "./dom";
import { uploader } from "./upload";
import type { View } from "./view";

export function loader(view: View): { opener: HTMLElement; form: HTMLElement; close(): void } {
  const source = h("input", {
    type: "text",
    class: "sw-grow",
    placeholder: "distilbert/distilgpt2",
    spellcheck: "false",
  });
  const help = "Send a checkpoint from this computer. Choose its config.json and shards along with it.";
  const files = uploader(view, { label: "Upload…", help, name: "Files to upload", multiple: true });
  const submit = () => {
    if (!source.value.trim()) return view.complain("Type the path of a checkpoint, or a Hub id.");
    files.stop();
    view.request("load", { source: source.value }, { once: true });
  };
  const field = labelled("Path or Hub id", "A checkpoint where the kernel runs, or a Hugging Face model.", source);
  field.classList.add("sw-grow");
  field.style.flexBasis = "220px";
  const open = actionButton("Open", "Show this model instead.", submit, "sw-primary");
  const form = h("div", { class: "sw-row sw-wrap sw-inset" }, field, open, ...files.elements);
  onKeys(source, { Enter: submit });
  return { form, ...disclosure("Load…", "Open another model.", form) };
}
