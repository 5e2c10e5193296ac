// The TensorBoard button, and the form that it opens. Its other half is widgets/common/run_export.py.

import { codeLine } from "./code-line";
import { actionButton, labelled } from "./controls";
import { disclosure } from "./disclosure";
import { h, onKeys, setAttributes, setText, show } from "./dom";
import type { View } from "./view";

/** `opener` goes in the header and `form` below it. Progress and errors show in the widget's own lines for them. */
export function runExport(view: View): { opener: HTMLElement; form: HTMLElement } {
  const box = (attributes: Record<string, string>) =>
    h("input", { type: "text", class: "sw-grow", spellcheck: "false", ...attributes });
  const [folder, name] = [box({ value: "runs" }), box({ placeholder: "date and time" })];
  const fields = [
    labelled("Log folder", "The folder, where the kernel runs, that holds your TensorBoard runs.", folder),
    labelled("Run name", "A name that is taken gets a number, so no earlier run is touched.", name),
  ];
  for (const field of fields) field.classList.add("sw-grow");

  const busy = () => Boolean(view.get("_progress")?.some((job) => job.lane === "export_run"));
  const submit = () => {
    if (busy()) return;
    if (!folder.value.trim()) return view.complain("Type the folder to write the run in.");
    view.click("export_run", { log_dir: folder.value, run_name: name.value }, { once: true });
  };
  const write = actionButton("Write run", "Write what is on screen as a new TensorBoard run.", submit, "sw-primary");

  const command = codeLine();
  const [code, copy] = command.element.querySelectorAll("code, button");
  setAttributes(code, { "aria-label": "Command" });
  setAttributes(copy, { title: "Copy this command for a terminal." });
  const note = h("span", { class: "sw-muted sw-clipped", role: "status" });
  const result = h(
    "div",
    { hidden: "" },
    h("div", { class: "sw-row", style: "padding-bottom: 0" }, note),
    command.element,
  );
  command.element.style.cssText = "border-top: 0; padding-top: 2px";
  const attributes = { class: "sw-inset", role: "group", "aria-label": "Export to TensorBoard", hidden: "" };
  const form = h("div", attributes, h("div", { class: "sw-row" }, ...fields, write), result);

  const { opener } = disclosure("TensorBoard…", "Export this as a TensorBoard run.", form);
  for (const input of [folder, name]) onKeys(input, { Enter: submit });

  view.onPaint(() => {
    const exported = view.get("_exported");
    setAttributes(write, { "aria-disabled": String(busy()) });
    write.style.opacity = busy() ? "0.45" : "";
    show(result, Boolean(exported));
    setText(note, exported ? `Wrote the run “${exported.run}”. To open it, run this in a terminal:` : "");
    command.set(exported?.command ?? "");
  });
  return { opener, form };
}
