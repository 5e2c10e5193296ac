// The examples that quality is measured on, and the form that brings others.

import { actionButton, button, labelled } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setAttributes, setText, show } from "../shared/dom";
import { uploader } from "../shared/upload";
import type { ExampleFacts, ExplorerView, ModelFacts } from "./types";

const HELP = "Choose the text, table or pictures that quality is measured on.";

function examplesForm(view: ExplorerView) {
  const textBox = (kind: string, placeholder = "") =>
    h("input", { type: "text", class: kind, placeholder, spellcheck: "false" });
  const [path, text, labels] = [textBox("sw-grow"), textBox("sw-custom", "found"), textBox("sw-custom", "found")];
  const pasted = h("textarea", {
    "aria-label": "Pasted examples",
    rows: 4,
    placeholder: "Paste here",
    spellcheck: "false",
  });
  const columns = () => ({ text: text.value, labels: labels.value });
  const files = uploader(view, {
    label: "Upload…",
    help: "Send files from this computer.",
    name: "Examples to upload",
    multiple: true,
    channel: "examples-",
    extra: columns,
  });
  const ask = (type: string, content = {}) => {
    files.stop();
    view.request(type, content, { once: true });
  };
  const open = () =>
    path.value.trim()
      ? ask("examples", { path: path.value, ...columns() })
      : view.complain("Type the path of a file or a folder first.");
  for (const box of [path, text, labels])
    onKeys(box, { Enter: () => (pasted.value && box !== path ? paste() : open()) });
  const paste = () =>
    pasted.value.trim()
      ? files.send([new File([pasted.value], "pasted text")])
      : view.complain("Paste some text first.");
  const use = actionButton("Use this text", "Measure quality on what is pasted above.", paste, "sw-primary");
  const own = actionButton(
    "Let the model write them",
    "The model's own writing flatters it, so text of your own is the better test.",
    () => ask("own-examples"),
  );
  const pathField = labelled("Path", "A file or a folder where the kernel runs. It may be of any size.", path);
  pathField.classList.add("sw-folder");
  const named = h(
    "div",
    { class: "sw-line sw-wrap" },
    labelled("Text column", "The header of the column that holds the inputs. Leave it empty to have it found.", text),
    labelled("Label column", "The header of the column that holds the right answers.", labels),
  );
  const opener = actionButton("Open", "Read the examples at this path.", open);
  const sources = h("div", { class: "sw-line sw-wrap" }, use, ...files.elements, pathField, opener, own);
  const advice = h("div", { class: "sw-muted sw-saved" });
  const attributes = { class: "sw-section sw-inset sw-drawer", role: "group", "aria-label": "Choose examples" };
  return {
    element: h("div", attributes, advice, pasted, sources, named),
    fit({ form, refusal }: ExampleFacts) {
      setText(advice, refusal ?? `${form?.advice} A fifth is held out to measure on.`);
      setAttributes(path, { placeholder: form?.samplePath ?? "" });
      show(sources, form !== null);
      for (const part of [pasted, use]) show(part, Boolean(form?.takesText));
      show(own, Boolean(form?.writesOwn));
      show(named, Boolean(form?.hasColumns));
      if (named.hidden) [text.value, labels.value] = ["", ""];
    },
  };
}

/** `offer` stands in the quality tile while nothing is measured, and the line then takes no room. */
export function examples(view: ExplorerView): { elements: HTMLElement[]; offer: HTMLElement } {
  const form = examplesForm(view);
  const { opener, close, toggle } = disclosure("Examples…", HELP, form.element);
  const offer = button("Add examples…", HELP, () => toggle(offer), "sw-link");
  const [name, details] = [h("span", { class: "sw-clipped" }), h("span", { class: "sw-muted sw-clipped sw-grow" })];
  const help = "The method learns from the first part, and quality is measured on the held-out part alone.";
  const label = h("span", { class: "sw-muted", title: help }, "Examples");
  const attributes = { class: "sw-row sw-inset sw-examples", role: "group", "aria-label": "Examples", hidden: "" };
  const line = h("div", attributes, label, name, details, opener);
  let shown: ModelFacts | null = null;
  view.onPaint(() => {
    const model = view.get("_model");
    if (!model || model.id === shown?.id) return;
    shown = model;
    const facts = model.examples;
    show(line, facts.name !== null || (model.metric.measured && !facts.refusal));
    setText(name, facts.name ?? (model.hasData ? "tensors from a cell" : "none"));
    setText(setAttributes(details, { title: facts.details }), facts.details);
    // The form stays open until now, so that refused examples can be corrected.
    close();
    form.fit(facts);
  });
  return { elements: [line, form.element], offer };
}
