// Saving the pruned model.

import { actionButton, button, labelled, select, tick } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setAttributes, setText, show } from "../shared/dom";
import { plural } from "../shared/format";
import { awaitsDistillation, stepsShown } from "./distilled";
import { type Figures, resultId } from "./figures";
import { isNarrowing } from "./patterns";
import { type ExplorerView, isRunning, type Runtime, type Target } from "./types";
import { writtenLines } from "./written";

export const TORCH = "torch";
const EXPORTING = "sw-exporting";

/** The one that the export goes to. */
export function chosenTarget(view: ExplorerView): Target {
  const { targets } = view.get("_model");
  return targets.find((each) => each.name === view.get("_format")) ?? targets[0];
}

export function chosenRuntime(view: ExplorerView, name = chosenTarget(view).runtime): Runtime {
  return view.get("_model").goals.runtimes.find((each) => each.name === name)!;
}

/** Where the export's results stand among those of a recipe. Torch's files share theirs, if they hold one model. */
export function placeOfExport(view: ExplorerView): string {
  const { name, runtime } = chosenTarget(view);
  return name === "compact" && view.get("_storage").isCompactApart ? name : runtime;
}

/** Whether the export has figures of its own, and can be made and measured. */
export function isExportApart(view: ExplorerView): boolean {
  const isRefused = view.get("_notes")?.refused.includes(view.get("_format"));
  return placeOfExport(view) !== TORCH && view.get("_model").hasData && !isRefused;
}

/** The number of the result that Export would write. */
export function exportedId(view: ExplorerView, figures: Figures): number | undefined {
  return resultId(figures, { ...view.get("_options"), runtime: placeOfExport(view) });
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

/** Opens the form from where a search or a distillation has ended. */
export function exportShortcut(view: ExplorerView, name: string): HTMLElement {
  const open = () => view.root.dispatchEvent(new Event(EXPORTING));
  return setAttributes(button("Export…", "Save this model.", open, "sw-primary"), { "aria-label": name });
}

/** Once there is a distilled model, it must be plain whether that is the one that is saved. */
function whichModel(view: ExplorerView): string {
  if (awaitsDistillation(view))
    return "The recipe's distillation has not been run. Press Distill…, or untick Use distilled.";
  if (stepsShown(view)) return `This saves the distilled model (${plural(stepsShown(view), "step")}).`;
  return view.get("_distilled")?.length ? "This saves the model on screen, which is not distilled." : "";
}

export function folderFields(value: string) {
  const folder = h("input", { type: "text", class: "sw-grow", value, spellcheck: "false" });
  const field = labelled("Folder", "Where the kernel runs. It gets the checkpoint, the masks and the recipe.", folder);
  field.classList.add("sw-folder");
  return { folder, field, overwrite: tick("Overwrite", "Replace the files of an earlier export in this folder.") };
}

export function exporter(view: ExplorerView): { opener: HTMLElement; form: HTMLElement } {
  const { folder, field, overwrite } = folderFields("pruned");
  const [format, saved] = [formatMenu(view, "Format"), writtenLines(view, "export", "Export")];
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
    const note = [whichModel(view), notes?.export[chosen]].filter(Boolean).join(" ");
    const refused = Boolean(notes?.refused.includes(chosen)) || awaitsDistillation(view);
    save.disabled = refused || isRunning(view, "export");
    setText(ahead, note);
    show(ahead, note !== "");
    ahead.classList.toggle("sw-trouble", refused);
  });
  const { opener, toggle } = disclosure("Export…", "Save the pruned model.", form, "sw-primary");
  view.root.addEventListener(EXPORTING, () => (form.hidden ? toggle() : folder.focus()));
  return { opener, form };
}
