// Distill…: what it would take, how long to train, and the loss and the metric while it does.

import { Chart } from "../shared/chart";
import { actionButton, button, labelled, numberInput, select, tick } from "../shared/controls";
import { disclosure } from "../shared/disclosure";
import { h, onKeys, setText, show } from "../shared/dom";
import { count, decimal, plural } from "../shared/format";
import { metricText, prefixed } from "./costs";
import { awaitsDistillation, controlsOf, isAt, stepsHere, stepsShown } from "./distilled";
import { exportShortcut } from "./exporter";
import type { Figures } from "./figures";
import { type Cost, changeOptions, type ExplorerView, isRunning, type Reached, type Training } from "./types";

const LANE = "distill";
const HELP = "Train this model to imitate the dense one, which wins quality back. It needs no labels.";
const USUAL = { minutes: 3, steps: 1000 };
type Unit = keyof typeof USUAL;

function duration(seconds: number): string {
  if (seconds < 100) return plural(Math.max(1, Math.round(seconds)), "second");
  return seconds < 6000 ? `${Math.round(seconds / 60)} minutes` : `${(seconds / 3600).toFixed(1)} hours`;
}

function forecast(cost: Cost, length: number, unit: Unit, device: string): string {
  const steps = Math.floor((60 * length - cost.secondsToPrepare) / cost.secondsPerStep);
  if (unit === "minutes" && steps < 1)
    return `That is too short: the first step ends after ${duration(cost.secondsToPrepare + cost.secondsPerStep)}.`;
  const other =
    unit === "minutes"
      ? plural(Number(steps.toPrecision(2)), "step")
      : duration(cost.secondsToPrepare + length * cost.secondsPerStep);
  return `About ${other} and ${prefixed(cost.bytes, "B")} of memory on ${device}, with ${plural(cost.examples, "example")}.`;
}

function charts(view: ExplorerView) {
  const [loss, metric] = [3, 4].map((digits, at) => {
    const label = `${at ? "Metric" : "Loss"} over the steps of distillation`;
    const chart = new Chart(view, { label, height: 120, formatValue: (value) => decimal(value, digits) });
    const title = h("div", { class: "sw-muted sw-clipped" });
    return { chart, title, element: h("div", {}, title, chart.element) };
  });
  const line = (points: Training["losses"], scale = 1) => ({
    x: points.map(([step]) => step),
    y: points.map(([, value]) => scale * (value ?? Number.NaN)),
  });
  return {
    element: h("div", { class: "sw-distill-charts" }, loss.element, metric.element),
    draw({ step, losses, metrics }: Training) {
      const [{ label, percent }, dense] = [view.get("_model").metric, view.get("_curve")?.dense ?? null];
      const [x, scale]: [[number, number], number] = [[0, Math.max(step, 10)], percent ? 100 : 1];
      setText(loss.title, "Loss, over the steps");
      setText(metric.title, `${label}${percent ? " (%)" : ""}${dense === null ? "" : ", with the dense model dashed"}`);
      loss.chart.set([{ ...line(losses), label: "Loss", colour: "accent" }], { x });
      const level = dense === null ? [] : [{ x, y: [scale * dense, scale * dense], label: "Dense", dashed: true }];
      const own = { ...line(metrics, scale), label, colour: "accent" as const };
      metric.chart.set([...level.map((each) => ({ ...each, colour: "muted" as const, width: 1 })), own], { x });
    },
  };
}

export function distillControls(view: ExplorerView) {
  let unit: Unit = "minutes";
  const length = numberInput("Train for");
  length.box.value = String(USUAL[unit]);
  length.box.addEventListener("input", view.repaint);
  const setLength = (value: number, next: Unit) => {
    [length.box.value, unit] = [String(value), next];
    view.repaint();
  };
  const units = select("Unit", "", (value) => setLength(USUAL[value as Unit], value as Unit));
  const field = labelled(
    "Train for",
    "Longer is better. It can be stopped sooner, and then keeps the best so far.",
    h("div", { class: "sw-number-box" }, length.box),
  );
  field.append(units.element.lastElementChild!);

  const submit = () => {
    if (start.disabled || start.hidden) return;
    const value = length.read();
    if (typeof value === "string") return view.complain(value);
    if (value <= 0) return view.complain(`The ${unit} must be above 0.`);
    if (unit === "steps" && !Number.isSafeInteger(value)) return view.complain("The steps must be a whole number.");
    view.click("distill", { steps: null, minutes: null, [unit]: value }, { once: true });
  };
  onKeys(length.box, { Enter: submit });
  const start = actionButton("Start", HELP, submit, "sw-primary");
  const stop = actionButton("Stop", "End now, and keep the best so far.", () => view.send("cancel", { lane: LANE }));
  const ahead = h("span", { class: "sw-muted sw-grow sw-ahead", role: "note", "aria-label": "Before you distill" });

  const status = h("span", {
    class: "sw-muted sw-grow",
    role: "status",
    "aria-label": "Distillation",
    "aria-live": "off",
  });
  const goTo = ({ sparsity, step, options }: Reached) => {
    const { precision, include } = view.get("_options");
    const rounding = options.pattern === view.get("_options").pattern ? { precision, include } : {};
    view.set({ sparsity, step, _options: { ...options, ...rounding } });
  };
  const back = button("Show it", "Return to the distilled model.", () => goTo(view.get("_training")!.outcome!.model));
  const save = exportShortcut(view, "Export the distilled model…");
  const run = h("div", { class: "sw-drawer sw-saved" }, h("div", { class: "sw-line" }, status, back, save));
  const form = h("div", { class: "sw-row sw-wrap sw-inset" }, field, start, stop, ahead, run);

  const { opener } = disclosure("Distill…", HELP, form);
  opener.addEventListener("click", () => {
    if (!form.hidden && awaitsDistillation(view)) setLength(view.get("_options").distill, "steps");
  });
  const use = tick("Use distilled", "The figures and Export are those of the distilled model. Untick it to compare.");
  use.box.addEventListener("change", () =>
    changeOptions(view, { distill: use.box.checked ? (stepsHere(view).at(-1) ?? 0) : 0 }),
  );
  for (const each of [use.element, opener]) show(each, false);

  let [plots, drawn]: [ReturnType<typeof charts> | null, Training | null] = [null, null];
  function paintRun(training: Training): void {
    if (!plots) {
      plots = charts(view);
      run.prepend(plots.element);
    }
    if (drawn !== training) plots.draw(training);
    drawn = training;
    const [{ label, step, bestStep, outcome }, { metric, goals }] = [training, view.get("_model")];
    const isThere = Boolean(outcome?.model.options.distill);
    const isShown =
      isThere &&
      stepsShown(view) === outcome!.model.options.distill &&
      isAt(outcome!.model, controlsOf(view), goals.embeddings);
    show(back, isThere && !isShown);
    show(save, isShown);
    if (!outcome) {
      const reached = step ? `step ${count(step)}, and the best so far is step ${count(bestStep)}` : "preparing";
      setText(status, `Distilling ${label}: ${reached}.`);
      return;
    }
    const [from, to] = [outcome.before, outcome.after].map((each) => metricText(metric, each ?? Number.NaN));
    setText(status, `${metric.label} went from ${from} to ${to} for ${label}, in floats. ${outcome.sentence}`);
  }

  let wasOpen = false;
  opener.addEventListener("click", view.repaint);
  onKeys(form, { Escape: view.repaint });
  return {
    use: use.element,
    opener,
    form,
    paint({ pruned }: Figures) {
      const [{ hasData, goals, device }, training] = [view.get("_model"), view.get("_training")];
      if (training && !form.hidden) paintRun(training);
      if (view.dragging) return;
      const [isBusy, { distill }] = [isRunning(view, LANE), view.get("_options")];
      if (!hasData) show(form, false);
      if (wasOpen === Boolean(form.hidden)) view.set({ _wants_estimate: !wasOpen });
      wasOpen = !form.hidden;
      show(opener, hasData);
      show(use.element, distill > 0 || stepsHere(view).length > 0);
      use.box.checked = distill > 0;
      if (form.hidden) return;
      units.set(unit, Object.keys(USUAL));
      show(run, training !== null);
      show(start, !isBusy);
      show(stop, isBusy);
      const [known, typed] = [view.get("_estimate"), length.read()];
      const estimate = known && isAt(known.model, controlsOf(view), goals.embeddings) ? known : null;
      const refusal = pruned ? estimate?.refusal : "Nothing is removed here, so there is nothing to win back.";
      start.disabled = Boolean(refusal);
      const cost =
        estimate?.cost && typeof typed === "number" && typed > 0 && forecast(estimate.cost, typed, unit, device);
      setText(ahead, refusal ?? (cost || (estimate || isBusy ? "" : "Working out the time and the memory…")));
    },
  };
}
