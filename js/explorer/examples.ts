// The examples that quality is measured on, and the form that brings others.

import { actionButton, button, labelled } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, needsKernel, onKeys, setAttributes, setText, show } from "../shared/dom";
import { uploader } from "../shared/upload";
import type { ExampleFacts, ExplorerView, ModelFacts } from "./types";

const HELP = "Choose the text, table or pictures that quality is measured on.";

const PASTED = "pasted text";

function examplesForm(view: ExplorerView) {
  const textBox = (kind: string, placeholder = "") =>
    h("input", { type: "text", class: kind, placeholder, spellcheck: "false" });
  const [path, classes] = [textBox("sw-grow"), textBox("sw-grow", "0=negative, 4=positive")];
  const [text, labels, encoding] = [0, 1, 2].map(() => textBox("sw-custom", "found"));
  const pasted = h("textarea", {
    "aria-label": "Pasted examples",
    rows: 4,
    placeholder: "Paste here",
    spellcheck: "false",
  });
  const columns = () => ({ text: text.value, labels: labels.value, classes: classes.value, encoding: encoding.value });
  // An error may ask for a column or an encoding. The answer then needs no second choice of the files.
  let repeat: (() => void) | null = null;
  const remember = (last: typeof repeat) => {
    repeat = last;
    show(again, last !== null);
  };
  const files = uploader(view, {
    label: "Upload…",
    help: "Send files from this computer.",
    name: "Examples to upload",
    multiple: true,
    channel: "examples-",
    extra: columns,
    started: (chosen) => remember(chosen[0].name === PASTED ? paste : () => files.send(chosen)),
  });
  const ask = (type: string, content = {}) => {
    files.stop();
    view.request(type, content, { once: true });
  };
  function open() {
    if (!path.value.trim()) return view.complain("Type the path of a file or a folder first.");
    remember(open);
    ask("examples", { path: path.value, ...columns() });
  }
  function paste(): void {
    if (pasted.value.trim()) files.send([new File([pasted.value], PASTED)]);
    else view.complain("Paste some text first.");
  }
  const readAgain = () => (repeat ?? (pasted.value ? paste : open))();
  const again = actionButton("Read again", "Read the last examples with what is typed here.", readAgain);
  show(again, false);
  onKeys(path, { Enter: open });
  for (const box of [text, labels, classes, encoding]) onKeys(box, { Enter: readAgain });
  const use = actionButton("Use this text", "Measure quality on what is pasted above.", paste, "sw-primary");
  const own = actionButton(
    "Let the model write them",
    "The model's own writing flatters it, so text of your own is the better test.",
    () => ask("own-examples"),
  );
  const pathField = labelled("Path", "A file or a folder where the kernel runs. It may be of any size.", path);
  pathField.classList.add("sw-folder");
  const fields = (
    [
      [
        text,
        "Text column",
        "The header of the column that holds the inputs, or two with a comma between. Leave it empty to have it found.",
      ],
      [labels, "Label column", "The header of the column that holds the right answers, or “none” to use no labels."],
      [encoding, "Encoding", "That of a text file, such as cp1252. Leave it empty to have it found."],
      [
        classes,
        "Classes",
        "The model's class for each label, if the file spells them in another way. A label with nothing after its = is left out.",
      ],
    ] as const
  ).map(([box, label, help]) => [box, labelled(label, help, box)] as const);
  classes.parentElement?.classList.add("sw-folder");
  const named = h("div", { class: "sw-line sw-wrap" }, ...fields.map(([, field]) => field), again);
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
      for (const [box, field] of fields) {
        const isAboutLabels = box === labels || box === classes;
        show(field, Boolean((form?.takesText || (form && box === classes)) && (form?.hasLabels || !isAboutLabels)));
        if (field.hidden) box.value = "";
      }
      show(named, form !== null);
    },
  };
}

/**
 * `offer` stands in the quality tile while nothing is measured, and the line then takes no room.
 * `lend` opens the form inside another element, and without one takes it back.
 */
export function examples(view: ExplorerView) {
  const form = examplesForm(view);
  const { opener, close, toggle } = disclosure("Examples…", HELP, form.element);
  const offer = button("Add examples…", HELP, () => toggle(offer), "sw-link");
  const [name, details] = [h("span", { class: "sw-clipped" }), h("span", { class: "sw-muted sw-grow" })];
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
    setText(details, facts.details);
    // The form stays open until now, so that refused examples can be corrected.
    close();
    form.fit(facts);
  });
  const home = h("div", {}, form.element);
  needsKernel(opener, offer);
  if (view.isPage && !view.get("_model").examples.details) needsKernel(line);
  function lend(to: HTMLElement | null): void {
    if (form.element.parentElement === (to ?? home)) return;
    (to ?? home).append(form.element);
    show(form.element, to !== null);
    setAttributes(opener, { "aria-expanded": String(to !== null) });
  }
  return { elements: [line, home], offer, lend };
}
