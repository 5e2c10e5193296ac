// What is replayed, and the buttons that open the settings and the log form.

import { select } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, setText, show } from "../shared/dom";
import { runExport } from "../shared/run-export";
import { errorBanner, progressLine } from "../shared/status";
import { logForm } from "./log-form";
import { change } from "./run";
import { settings } from "./settings";
import type { LabView } from "./types";

export function header(view: LabView): HTMLElement[] {
  const choice = (label: string, help: string) =>
    select(label, help, (value) => change(view, label.toLowerCase(), value));
  const scenario = choice("Scenario", "The gradients that the scaler is run against.");
  const rules = choice("Rules", "Whose loss scaler to follow.");
  const format = choice("Format", "The number format that the scaled gradients must fit. e4m3 and e5m2 are fp8.");
  const [settingsForm, log] = [settings(view), logForm(view, () => logDrawer.close())];
  const settingsDrawer = disclosure("Settings", "Change the scaler, the clipping and the accumulation.", settingsForm);
  const logDrawer = disclosure("Replay a log…", "Step through a DeepSpeed, Megatron, fairseq or Apex log.", log);
  const about = h("span", { class: "sw-muted sw-grow" });
  view.onPaint(() => {
    const controls = view.get("_controls");
    if (!controls) return;
    const { replayable } = controls;
    scenario.set(controls.scenario, controls.scenarios);
    setText(about, controls.about);
    for (const element of [rules.element, format.element, settingsDrawer.opener]) show(element, Boolean(replayable));
    if (!replayable) return settingsDrawer.close();
    rules.set(replayable.rules, replayable.allRules);
    format.set(replayable.format, replayable.formats);
  });
  const title = h("b", { role: "heading", "aria-level": 3 }, "Loss scaler");
  view.onScreen = () => ({ revision: view.get("_controls")?.revision });
  const run = runExport(view);
  const openers = h("div", { class: "sw-line sw-openers" }, settingsDrawer.opener, logDrawer.opener);
  const choices = h(
    "div",
    { class: "sw-line sw-wrap" },
    title,
    scenario.element,
    rules.element,
    format.element,
    openers,
  );
  const below = h("div", { class: "sw-line sw-about" }, about, progressLine(view), run.opener);
  return [
    h("div", { class: "sw-section sw-lab-header" }, choices, below),
    settingsForm,
    log,
    run.form,
    errorBanner(view),
  ];
}
