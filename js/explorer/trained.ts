// Saving a result that came from the TrainingLab. No recipe leads to it, so the slider and its Export cannot.

import { actionButton, select } from "../shared/controls";
import { h, onKeys, setText, show } from "../shared/dom";
import { folderFields } from "./exporter";
import { AS_IS } from "./method-help";
import { type ExplorerView, isRunning } from "./types";
import { writtenLines } from "./written";

export function trainedExport(view: ExplorerView) {
  let [format, precision] = [view.get("_model").targets[0].name, AS_IS];
  const formats = select("Trained model’s format", "The file to write.", (value) => {
    [format, precision] = [value, AS_IS];
    view.repaint();
  });
  const precisions = select("Trained model’s precision", "The number format to round to.", (value) => {
    precision = value;
  });
  setText(formats.element.firstElementChild!, "Format");
  setText(precisions.element.firstElementChild!, "Precision");
  const [{ folder, field, overwrite }, saved] = [
    folderFields("trained"),
    writtenLines(view, "trained", "Trained export"),
  ];
  folder.setAttribute("aria-label", "Trained model’s folder");
  const submit = () => {
    if (!folder.value.trim()) return view.complain("Type the folder to export to.");
    if (save.disabled) return;
    saved.clear();
    const file = { folder: folder.value, overwrite: overwrite.box.checked, format };
    const wanted = { ...file, id: view.get("_trained"), precision: precision === AS_IS ? null : precision };
    view.request("export-trained", wanted, { once: true });
  };
  onKeys(folder, { Enter: submit });
  const save = actionButton("Save trained", "Write this trained model.", submit, "sw-primary");
  const about = h("div", { class: "sw-saved", role: "note", "aria-label": "Trained model" });
  const controls = [field, formats.element, precisions.element, overwrite.element, save];
  const element = h("div", { class: "sw-line sw-wrap sw-trained", hidden: "" }, about, ...controls, saved.element);
  return {
    element,
    paint() {
      const row = view.get("_results")?.rows.find((each) => each.id === view.get("_trained"));
      show(element, row !== undefined);
      if (!row) return;
      setText(about, `“${row.label}” comes from the TrainingLab, so the slider cannot show it. Save it here.`);
      const { targets, goals } = view.get("_model");
      const runtime = (name: string) =>
        goals.runtimes.find((each) => each.name === targets.find((target) => target.name === name)?.runtime)!;
      formats.set(
        format,
        targets.map(({ name, label }) => ({ value: name, text: label, refusal: runtime(name).refusal })),
      );
      precisions.set(precision, [AS_IS, ...runtime(format).precisions]);
      save.disabled = isRunning(view, "export");
    },
  };
}
