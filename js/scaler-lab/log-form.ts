// A log to replay: pasted, chosen on this computer, or named by its path where the kernel runs.

import { button, labelled } from "../shared/controls";
import { h, onKeys } from "../shared/dom";
import { uploader } from "../shared/upload";
import type { LabView, Traits } from "./types";

export function logForm(view: LabView, done: () => void): HTMLElement {
  const placeholder = "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536, reducing to 32768";
  const text = h("textarea", { "aria-label": "Log text", rows: 4, placeholder, spellcheck: "false", wrap: "off" });
  const path = h("input", { type: "text", class: "sw-grow", placeholder: "train.log", spellcheck: "false" });

  // The form stays open until the kernel has read the log, so that a refused one can be corrected.
  let replacing: Traits["_controls"] = null;
  const started = () => {
    replacing = view.get("_controls");
  };
  view.onPaint(() => {
    const controls = view.get("_controls");
    if (!replacing || controls === replacing) return;
    replacing = null;
    if (!controls?.format && !controls?.unread) done();
  });
  const help = "Send a log from this computer.";
  const files = uploader(view, { label: "Choose a file…", help, name: "Log file", started });
  const replay = () =>
    text.value.trim()
      ? files.send([new File([text.value], "pasted log")])
      : view.complain("Paste the lines of a log first.");
  const open = () => {
    view.complain(path.value.trim() ? null : "Type the path of a log first.");
    if (!path.value.trim()) return;
    files.stop();
    view.request("open", { path: path.value });
  };
  onKeys(path, { Enter: open });
  const pathField = labelled(
    "Path",
    "A log of any size, a Trainer checkpoint or a TensorBoard folder, where the kernel runs.",
    path,
  );
  pathField.classList.add("sw-grow");
  pathField.style.flexBasis = "160px";
  const actions = h(
    "div",
    { class: "sw-line sw-wrap" },
    button("Replay", "Step through the pasted lines.", replay, "sw-primary"),
    ...files.elements,
    pathField,
    button("Open", "Read the log at this path.", open),
  );
  return h("div", { class: "sw-section sw-inset sw-drawer", role: "group", "aria-label": "Log" }, text, actions);
}
