// Saving the pruned model.

import { actionButton, labelled, select, tick } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setText, show } from "../shared/dom";
import { percent } from "../shared/format";
import type { ExplorerView, Format } from "./types";

const FORMATS = ["safetensors", "compact", { value: "onnx", text: "ONNX" }];

export function exporter(view: ExplorerView): { opener: HTMLElement; form: HTMLElement } {
  const folder = h("input", { type: "text", class: "sw-grow", value: "pruned", spellcheck: "false" });
  const field = labelled("Folder", "Where the kernel runs. It gets the checkpoint, the masks and the recipe.", folder);
  field.classList.add("sw-folder");
  const help = "safetensors is the ordinary checkpoint. compact leaves the zeros out. ONNX is for ONNX Runtime.";
  const format = select("Format", help, (value) => view.set({ _format: value as Format }));
  const overwrite = tick("Overwrite", "Replace the files of an earlier export in this folder.");
  const submit = () => {
    if (!folder.value.trim()) return view.complain("Type the folder to export to.");
    if (save.disabled) return;
    const wanted = { folder: folder.value, format: view.get("_format"), overwrite: overwrite.box.checked };
    view.click("export", wanted, { once: true });
  };
  onKeys(folder, { Enter: submit });
  const save = actionButton("Save", "Write what is on screen.", submit, "sw-primary");
  const saved = h("div", { class: "sw-muted sw-saved", role: "status", "aria-label": "Export" });
  const lacking = h("div", { class: "sw-trouble sw-saved", role: "alert", "aria-label": "Missing", hidden: "" });
  const ahead = h("div", { class: "sw-saved", role: "note", "aria-label": "Before you export", hidden: "" });
  const form = h(
    "div",
    { class: "sw-row sw-wrap sw-inset" },
    field,
    format.element,
    overwrite.element,
    save,
    ahead,
    saved,
    lacking,
  );
  const state = () => JSON.stringify([view.onScreen(), folder.value, view.get("_format")]);
  form.addEventListener("input", view.repaint);
  let told = { at: 0, state: "" };
  view.onPaint(() => {
    if (view.dragging) return;
    const outcome = view.get("_outcome");
    const [chosen, notes] = [view.get("_format"), view.get("_notes")];
    const [note, refused] = [notes?.export[chosen] ?? "", Boolean(notes?.refused.includes(chosen))];
    format.set(chosen, FORMATS);
    save.disabled = refused || Boolean(view.get("_progress")?.some((job) => job.lane === "export"));
    setText(ahead, note);
    show(ahead, note !== "");
    ahead.classList.toggle("sw-trouble", refused);
    if (outcome?.kind !== "export") {
      show(saved, false);
      return show(lacking, false);
    }
    if (told.at !== outcome.at) told = { at: outcome.at, state: state() };
    // After any change, the line would pass for news of what is on screen now.
    show(saved, told.state === state());
    const what = `Saved the checkpoint at ${percent(outcome.sparsity)} sparsity, the masks and the recipe`;
    setText(saved, `${what} in ${outcome.folder}`);
    show(lacking, !saved.hidden && outcome.warnings.length > 0);
    show(ahead, note !== "" && lacking.hidden === true);
    setText(lacking, outcome.warnings.join(" "));
  });
  return { opener: disclosure("Export…", "Save the pruned model.", form, "sw-primary").opener, form };
}
