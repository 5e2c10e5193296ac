// What is replayed, and the buttons that open the settings and the log form.

import { actionButton, select } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, needsKernel, setText, show } from "../shared/dom";
import { runExport } from "../shared/run-export";
import { sharing } from "../shared/sharing";
import { errorBanner, progressLine } from "../shared/status";
import { logForm } from "./log-form";
import { change } from "./run";
import { settings } from "./settings";
import type { LabView } from "./types";

const SHARED = "The page holds the figures of this run and its name, but no path and no other line of a log.";

export function header(view: LabView): HTMLElement[] {
  const choice = (label: string, help: string) =>
    select(label, help, (value) => change(view, label.toLowerCase(), value));
  const scenario = choice("Scenario", "The gradients that the scaler is run against.");
  const series = choice("Series", "Which of the log's loss scalers or runs is shown. The worst opens first.");
  const rules = choice("Rules", "Whose loss scaler to follow.");
  const format = choice("Format", "The number format that the scaled gradients must fit. e4m3 and e5m2 are fp8.");
  const [settingsForm, log] = [settings(view), logForm(view, () => logDrawer.close())];
  const settingsDrawer = disclosure("Settings", "Change the scaler, the clipping and the accumulation.", settingsForm);
  const logDrawer = disclosure("Replay a log…", "Get a verdict on a training log, and step through it.", log);
  const layers = actionButton("Layers", "Map how near each of this model's layers is to overflowing.", () =>
    view.request("layers", {}, { once: true }),
  );
  const about = h("span", { class: "sw-muted sw-grow" });
  view.onPaint(() => {
    const controls = view.get("_controls");
    if (!controls) return;
    const { replayable } = controls;
    scenario.set(controls.scenario, controls.scenarios);
    setText(about, controls.about);
    series.set(controls.series, controls.allSeries);
    format.set(controls.format ?? "", controls.formats);
    show(series.element, controls.allSeries.length > 1);
    show(format.element, controls.format !== null);
    show(layers, controls.hasLayers);
    show(run.opener, Boolean(view.get("_run")));
    show(share.opener, Boolean(view.get("_run") || view.get("_layers")));
    for (const element of [rules.element, settingsDrawer.opener]) show(element, Boolean(replayable));
    if (!replayable) return settingsDrawer.close();
    rules.set(replayable.rules, replayable.allRules);
  });
  const title = h("b", { role: "heading", "aria-level": 3 }, "Loss scaler");
  view.onScreen = () => ({ revision: view.get("_controls")?.revision });
  const run = runExport(view);
  const share = sharing(view, { file: "scaler.html", holds: SHARED });
  const openers = h("div", { class: "sw-line sw-openers" }, settingsDrawer.opener, logDrawer.opener);
  const choices = h(
    "div",
    { class: "sw-line sw-wrap" },
    title,
    scenario.element,
    series.element,
    rules.element,
    format.element,
    openers,
  );
  const below = h("div", { class: "sw-line sw-about" }, about, progressLine(view), layers, run.opener, share.opener);
  needsKernel(...[...choices.children].filter((each) => each !== title), layers, run.opener);
  return [
    h("div", { class: "sw-section sw-lab-header" }, choices, below),
    settingsForm,
    log,
    run.form,
    share.form,
    errorBanner(view),
  ];
}
