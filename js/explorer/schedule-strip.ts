// The schedule: its settings, its curve with handles, and the step that is shown.

import { button, labelled, numberBox, select, slider } from "../shared/controls";
import { clamp, h, onDrag, onKeys, setAttributes, setText, show, svg } from "../shared/dom";
import { count } from "../shared/format";
import type { Panel } from "./figures";
import { DEFAULTS, exactSparsity, RAMPS } from "./schedule";
import { changeOptions, type ExplorerView, type Schedule } from "./types";

/** Drawn faintly while the recipe has no schedule, and taken as soon as a control is touched. */
const SUGGESTED: Schedule = { kind: "cubic", start: 100, end: 800, ...DEFAULTS };
const PLAY_MILLISECONDS = 6000;
const [TOP, BOTTOM, POINTS] = [9, 47, 240];
/** Its side in pixels. Where End would hide Start, Start moves below it. */
const HANDLE = 14;
const HELP = {
  Start: "The step at which pruning begins.",
  End: "The step at which the target sparsity is reached.",
  Step: "The training step whose masks and counts are shown.",
};
type Mark = keyof typeof HELP;

/** A round number of steps that leaves room to drag the end further. */
export function axisLength(end: number, step: number): number {
  const needed = Math.max(end * 1.2, step, 10);
  const unit = 10 ** Math.floor(Math.log10(needed));
  return unit * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((factor) => unit * factor >= needed) ?? 10);
}

export function scheduleStrip(view: ExplorerView): Panel {
  const schedule = () => view.get("_options").schedule ?? SUGGESTED;
  const change = (changes: Partial<Schedule>) => changeOptions(view, { schedule: { ...schedule(), ...changes } });
  const values = (): Record<Mark, number> => {
    const { start, end } = schedule();
    return { Start: start, End: end, Step: view.get("step") ?? end };
  };
  let heldLength: number | null = null;
  const length = () => heldLength ?? axisLength(values().End, values().Step);
  const bounds = (mark: Mark) => [mark === "End" ? values().Start : 0, mark === "Start" ? values().End : length()];
  const put = (mark: Mark, value: number) => {
    if (mark !== "Step") return change(mark === "Start" ? { start: value } : { end: value });
    if (!view.get("_options").schedule) change({});
    view.set({ step: value });
  };
  const move = (mark: Mark, value: number) => {
    const [low, high] = bounds(mark);
    put(mark, clamp(Math.round(value), low, high));
  };

  let playing = 0;
  const pause = () => {
    cancelAnimationFrame(playing);
    playing = 0;
    view.repaint();
  };
  const play = button("Play", "Run through the steps.", () => {
    if (playing) return pause();
    const from = values().Step < values().End ? values().Step : 0;
    const began = performance.now();
    const advance = () => {
      const step = from + ((performance.now() - began) / PLAY_MILLISECONDS) * length();
      playing = step < values().End ? requestAnimationFrame(advance) : 0;
      move("Step", Math.min(step, values().End));
    };
    advance();
  });
  play.classList.add("sw-play");
  view.onClose(pause);

  const curve = svg("path", { class: "sw-curve" });
  const area = svg("path", { class: "sw-area" });
  const last = h("span", { class: "sw-muted sw-axis-end" });
  const strip = h("div", { class: "sw-strip sw-isolated" }, svg("svg", { "aria-hidden": "true" }, area, curve), last);
  const size = view.measure(strip);
  const dragging = (mark: Mark, element: HTMLElement) => {
    let left = 0;
    const follow = (event: PointerEvent) => {
      const grain = Math.max(1, 10 ** (Math.floor(Math.log10(length())) - 3));
      const step = ((event.clientX - left) / size.width) * length();
      move(mark, Math.round(step / grain) * grain);
    };
    onDrag(element, {
      start(event) {
        pause();
        heldLength = length();
        left = strip.getBoundingClientRect().left;
        if (element === strip) follow(event);
      },
      move: follow,
      end() {
        heldLength = null;
        view.repaint();
      },
    });
  };
  dragging("Step", strip);

  const refuse = (mark: Mark, value: number) => {
    if (!Number.isSafeInteger(value) || value < 0) return `${mark} must be a whole number, 0 or more, not ${value}.`;
    const { Start, End } = Object.assign(values(), { [mark]: value });
    return End < Start ? `The schedule's end (${count(End)}) would be before its start (${count(Start)}).` : null;
  };
  const marks = (Object.keys(HELP) as Mark[]).map((mark) => {
    const attributes = { role: "slider", tabindex: 0, "aria-label": mark, title: HELP[mark] };
    const handle = h("div", { class: `sw-handle sw-handle-${mark.toLowerCase()}`, ...attributes });
    const by = (share: number) => () =>
      move(mark, values()[mark] + Math.sign(share) * Math.ceil(Math.abs(share) * length()));
    const [back, forth] = [by(-0.01), by(0.01)];
    onKeys(handle, {
      ...{ ArrowLeft: back, ArrowDown: back, ArrowRight: forth, ArrowUp: forth, PageDown: by(-0.1), PageUp: by(0.1) },
      Home: () => move(mark, 0),
      End: () => move(mark, length()),
    });
    dragging(mark, handle);
    strip.append(handle);
    const box = numberBox({
      label: mark,
      refuse: (value) => refuse(mark, value),
      entered: (value) => put(mark, value),
      complain: (text) => view.complain(text),
    });
    return { mark, handle, box, field: labelled(mark, HELP[mark], box.element) };
  });

  const kind = select("Schedule", "How sparsity rises during training. With none, all is pruned at once.", (value) => {
    pause();
    if (value === "none") view.set({ _options: { ...view.get("_options"), schedule: null }, step: null });
    else change({ kind: value });
  });
  const powerRange = { min: 0.1, max: 8, step: 0.1 };
  const power = slider("Power", powerRange, (value) => change({ power: value }));
  const powerText = h("span", { class: "sw-power-text" });
  const powerField = labelled("Power", "Above 1 pruning starts slowly, below 1 quickly.", power.element, powerText);
  powerField.classList.add("sw-power");
  const fields = marks.map(({ field }) => field);
  const settings = h("div", { class: "sw-line sw-wrap" }, kind.element, ...fields, powerField);
  const element = h(
    "div",
    { class: "sw-section" },
    settings,
    h("div", { class: "sw-timeline" }, play, h("div", {}, strip)),
  );

  let [painted, drawn] = ["", ""];
  return {
    element,
    paint() {
      const [shown, at, steps] = [schedule(), values(), length()];
      const chosen = view.get("_options").schedule;
      // The curve is drawn as a share of the target, which only matters when it does not start from zero.
      const goal = (shown.initial && view.get("sparsity")) || 1;
      const state = JSON.stringify([chosen, at, steps, goal, size.width, Boolean(playing)]);
      if (state === painted) return;
      painted = state;
      const x = (step: number) => (step / steps) * size.width;
      const y = (step: number) => BOTTOM - (exactSparsity(shown, step, goal) / goal) * (BOTTOM - TOP);
      const shape = JSON.stringify([shown, steps, goal, size.width]);
      if (shape !== drawn) {
        drawn = shape;
        const samples = Array.from({ length: POINTS + 1 }, (_, point) => (point / POINTS) * steps);
        const points = [...samples, Math.max(0, at.End - 1e-6), at.End].sort((a, b) => a - b);
        const path = `M${points.map((step) => `${x(step).toFixed(1)},${y(step).toFixed(1)}`).join("L")}`;
        setAttributes(curve, { d: path });
        setAttributes(area, { d: `${path}V${BOTTOM}H0Z` });
      }
      element.classList.toggle("sw-unscheduled", !chosen);
      for (const { mark, handle, box, field } of marks) {
        const [low, high] = bounds(mark);
        const hidden = mark === "Start" && x(at.End) - x(at.Start) < HANDLE && y(at.Start) - y(at.End) < HANDLE;
        const top = mark === "Step" ? BOTTOM : hidden ? y(at.End) + HANDLE + 2 : y(at[mark]);
        const style = `transform: translate(${x(at[mark])}px, ${top}px)`;
        setAttributes(handle, { style, "aria-valuenow": at[mark], "aria-valuemin": low, "aria-valuemax": high });
        box.set(at[mark]);
        for (const part of [handle, field]) show(part, mark === "Step" || shown.kind !== "constant");
      }
      kind.set(chosen?.kind ?? "none", ["none", ...Object.keys(RAMPS)]);
      show(powerField, shown.kind === "polynomial");
      power.set(shown.power, String(shown.power), { ...powerRange, max: Math.max(powerRange.max, shown.power) });
      setText(powerText, String(shown.power));
      setText(last, `${count(steps)} steps`);
      setText(play, playing ? "Pause" : "Play");
    },
  };
}
