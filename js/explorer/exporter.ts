// Saving the pruned model.

import { actionButton, labelled, select, tick } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setText, show } from "../shared/dom";
import { isNarrowing } from "./patterns";
import type { ExplorerView, Target } from "./types";
import { writtenLines } from "./written";

export const TORCH = "torch";

/** The one that the export goes to. */
export function chosenTarget(view: ExplorerView): Target {
  const { targets } = view.get("_model");
  return targets.find((each) => each.name === view.get("_format")) ?? targets[0];
}

/** Whether the export is a file for another runtime than torch, and one that can be made and measured. */
export function isInOtherRuntime(view: ExplorerView): boolean {
  const { name, runtime } = chosenTarget(view);
  return runtime !== TORCH && view.get("_model").hasData && !view.get("_notes")?.refused.includes(name);
}

/** For a narrowed model Runs in chooses the runtime, so this menu has only that runtime's files. */
export function formatMenu(view: ExplorerView, label: string): HTMLElement {
  const targets = view.get("_model")?.targets ?? [];
  const help = targets.map((each) => each.about).join(" ");
  const menu = select(label, help, (value) => view.set({ _format: value }));
  view.onPaint(() => {
    if (view.dragging) return;
    const isNarrowed = isNarrowing(view.get("_options").pattern);
    const offered = targets.filter((each) => !isNarrowed || each.runtime === chosenTarget(view).runtime);
    menu.set(
      view.get("_format"),
      offered.map((each) => ({ value: each.name, text: each.label })),
    );
  });
  return menu.element;
}

export function exporter(view: ExplorerView): { opener: HTMLElement; form: HTMLElement } {
  const folder = h("input", { type: "text", class: "sw-grow", value: "pruned", spellcheck: "false" });
  const field = labelled("Folder", "Where the kernel runs. It gets the checkpoint, the masks and the recipe.", folder);
  field.classList.add("sw-folder");
  const [format, saved] = [formatMenu(view, "Format"), writtenLines(view, "export", "Export")];
  const overwrite = tick("Overwrite", "Replace the files of an earlier export in this folder.");
  const submit = () => {
    if (!folder.value.trim()) return view.complain("Type the folder to export to.");
    if (save.disabled) return;
    const wanted = { folder: folder.value, format: view.get("_format"), overwrite: overwrite.box.checked };
    saved.clear();
    view.click("export", wanted, { once: true });
  };
  onKeys(folder, { Enter: submit });
  const save = actionButton("Save", "Write what is on screen.", submit, "sw-primary");
  const ahead = h("div", { class: "sw-saved", role: "note", "aria-label": "Before you export", hidden: "" });
  const controls = [field, format, overwrite.element, save];
  const form = h("div", { class: "sw-row sw-wrap sw-inset" }, ...controls, ahead, saved.element);
  view.onPaint(() => {
    if (view.dragging) return;
    const [chosen, notes] = [view.get("_format"), view.get("_notes")];
    const [note, refused] = [notes?.export[chosen] ?? "", Boolean(notes?.refused.includes(chosen))];
    save.disabled = refused || Boolean(view.get("_progress")?.some((job) => job.lane === "export"));
    setText(ahead, note);
    show(ahead, note !== "");
    ahead.classList.toggle("sw-trouble", refused);
  });
  return { opener: disclosure("Export…", "Save the pruned model.", form, "sw-primary").opener, form };
}
