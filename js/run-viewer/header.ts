// The folder, its headline figures, and the controls that all cards share.

import { button, labelled, numberBox, slider } from "../shared/controls";
import { h, isolated, setAttributes, setText, show } from "../shared/dom";
import { count, plural } from "../shared/format";
import { errorBanner, progressLine } from "../shared/status";
import { tile } from "../shared/tiles";
import { changes, checkbox, clippedName, runLabel } from "./parts";
import { rowAt } from "./series";
import type { Source } from "./source";
import type { Logged, RunView } from "./types";

const MAX_SENTENCES = 5;

function fillBanner(banner: HTMLElement, sentences: string[]): void {
  const more = sentences.length - MAX_SENTENCES;
  const lines = [...sentences.slice(0, MAX_SENTENCES), ...(more > 0 ? [`And ${count(more)} more.`] : [])];
  show(banner, lines.length > 0);
  if (banner.textContent !== lines.join("")) banner.replaceChildren(...lines.map((line) => h("div", {}, line)));
}

export function header(view: RunView, from: Source): HTMLElement[] {
  const name = h("b", { class: "sw-clipped", role: "heading", "aria-level": 3 });
  const path = h("span", { class: "sw-muted sw-grow sw-line" });
  const follow = checkbox("Follow", "Show new events as they are written.", from.follow);
  const refresh = button("Refresh", "Read what was written since the last time.", from.refresh);
  const problems = h("div", { class: "sw-section sw-banner sw-trouble", role: "status", hidden: "" });
  const notes = h("div", { class: "sw-section sw-banner", role: "note", "aria-label": "Replaced", hidden: "" });
  const tiles = {
    runs: tile("Runs", "Folders that hold event files."),
    scalars: tile("Scalars", "Single numbers logged, in all runs. None is sampled away."),
    histograms: tile("Histograms", "Histograms logged, in all runs."),
    step: tile("Latest step", "How far the run that was written last has got."),
  };
  const newFacts = changes();
  view.onPaint(() => {
    follow.box.checked = view.get("follow");
    const { facts, listing } = from.shown() ?? {};
    if (!facts || !listing || !newFacts(facts)) return;
    setText(name, facts.name);
    path.replaceChildren(clippedName(facts.path === facts.name ? "" : facts.path));
    tiles.runs.set(count(listing.runs.length), `with ${plural(facts.tags, "tag")}`);
    tiles.scalars.set(count(facts.totals.scalars), "no sampling");
    tiles.histograms.set(count(facts.totals.histograms), `and ${plural(facts.totals.text, "text")}`);
    tiles.step.set(
      facts.newest ? count(facts.newest.step) : "–",
      facts.newest ? `in ${runLabel(facts.newest.run)}` : "nothing yet",
    );
    fillBanner(problems, facts.problems);
    fillBanner(notes, facts.notes);
  });
  return [
    h("div", { class: "sw-row" }, name, path, progressLine(view), follow.element, refresh),
    errorBanner(view),
    problems,
    notes,
    h("div", { class: "sw-section sw-tiles sw-runs-tiles" }, ...Object.values(tiles).map((each) => each.element)),
  ];
}

export function curveControls(view: RunView): HTMLElement {
  const help = "How much of the past each point of a curve averages in. The logged values stay, faint, behind it.";
  const entered = (smoothing: number) => view.set({ smoothing });
  const track = slider("Smoothing", { min: 0, max: 0.99, step: 0.01 }, entered);
  const refuse = (value: number) => (value >= 0 && value <= 0.999 ? null : "Smoothing must be from 0 to 0.999.");
  const box = numberBox({ label: "Exact smoothing", refuse, entered, complain: (text) => view.complain(text) });
  const logX = checkbox("Log steps", "Put the steps on a logarithmic axis.", (on) => view.set({ log_x: on }));
  const logY = checkbox("Log values", "Put values, and the heights of bars, on a logarithmic axis.", (on) =>
    view.set({ log_y: on }),
  );
  const field = labelled("Smoothing", help, track.element);
  field.classList.add("sw-grow");
  view.onPaint(() => {
    const smoothing = view.get("smoothing");
    track.set(Math.min(smoothing, 0.99), String(smoothing));
    box.set(smoothing);
    [logX.box.checked, logY.box.checked] = [view.get("log_x"), view.get("log_y")];
  });
  return h("div", { class: "sw-row" }, field, box.element, logX.element, logY.element);
}

/** Moves through the steps at which the shown histograms and texts were logged. Its end stays with the latest. */
export function stepControl(view: RunView) {
  let steps = new Float64Array(0);
  const newSeries = changes();
  const moved = (row: number) => view.set({ step: row >= steps.length - 1 ? null : steps[row] });
  const track = slider("Step", { min: 0, max: 1, step: 1 }, moved);
  const value = h("span");
  const field = labelled("Step", "The step whose histograms and text are shown.", track.element);
  field.classList.add("sw-grow");
  const element = h("div", { class: "sw-line", hidden: "" }, field, isolated("sw-runs-step-value", value));
  return {
    element,
    paint(series: readonly Logged[]) {
      if (newSeries(...series)) steps = Float64Array.from(new Set(series.flatMap((each) => [...each.steps]))).sort();
      show(element, steps.length > 1 || (steps.length > 0 && view.get("step") !== null));
      if (!steps.length) return;
      const [step, last] = [view.get("step"), steps[steps.length - 1]];
      const text = step === null ? `${count(last)} (latest)` : count(step);
      track.set(Math.max(rowAt(steps, step), 0), text, { min: 0, max: Math.max(steps.length - 1, 1), step: 1 });
      setText(value, text);
      setAttributes(value, { title: `${plural(steps.length, "step")} logged` });
    },
  };
}
