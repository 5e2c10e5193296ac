// Moving through the run. Only an injection needs the kernel.

import { button, slider } from "../shared/controls";
import { h, isolated, needsKernel, setAttributes, setText, show } from "../shared/dom";
import { count } from "../shared/format";
import { change, go, place } from "./run";
import type { LabView, Panel, Run } from "./types";

const SLOWEST_ROWS_PER_SECOND = 8;
const LONGEST_PLAY_SECONDS = 30;

function nextEvent(row: number, { columns }: Run): number {
  const next = columns.notable.indexOf(1, row + 1);
  return next < 0 ? Infinity : next;
}

export function transport(view: LabView): Panel {
  let frame = 0;
  const pause = () => {
    cancelAnimationFrame(frame);
    frame = 0;
    view.repaint();
  };
  const start = () => {
    go(view, (row, run) => (row === run.columns.step.length - 1 ? 0 : row));
    let [before, owed] = [performance.now(), 0];
    const tick = () => {
      const [now, time] = [place(view), performance.now()];
      if (!now || now.row === now.last) return pause();
      // A hidden tab gets no frames, and must not leap ahead when it comes back.
      owed +=
        (Math.min(time - before, 100) / 1000) * Math.max(SLOWEST_ROWS_PER_SECOND, now.last / LONGEST_PLAY_SECONDS);
      if (owed >= 1) go(view, (row) => row + Math.floor(owed));
      [before, owed] = [time, owed % 1];
      frame = requestAnimationFrame(tick);
    };
    frame = requestAnimationFrame(tick);
  };
  view.onClose(() => cancelAnimationFrame(frame));
  const move = (to: Parameters<typeof go>[1]) => {
    pause();
    go(view, to);
  };

  const back = button("◀ Back", "Show the step before.", () => move((row) => row - 1));
  const step = button("Step ▶", "Take one step.", () => move((row) => row + 1), "sw-primary");
  const play = button("Play", "Run through the steps.", () => (frame ? pause() : start()), "sw-lab-play");
  const next = button("Next event", "Go to the next overflow, change of scale or new verdict.", () => move(nextEvent));
  const inject = button("Inject overflow", "Take one step, and make it overflow.", () => {
    const now = place(view);
    if (!now || now.row === now.last) return;
    go(view, (row) => row + 1);
    change(view, "inject", view.get("step"));
  });
  const reset = button("Reset", "Go back to the first step, and remove the injected overflows.", () => {
    move(() => 0);
    if (view.get("_controls")?.replayable) change(view, "inject", null);
  });
  const newest = button("Follow", "Go to the newest step, and stay there as the loop runs.", () =>
    move(() => Infinity),
  );
  needsKernel(inject);
  setAttributes(back, { "aria-label": "Back" });
  setAttributes(step, { "aria-label": "Step" });
  const scrubber = slider("Step", { min: 0, max: 1, step: 1 }, (row) => move(() => row));
  const position = h("span");
  const positionBox = isolated("sw-muted sw-position", position);
  const track = h(
    "div",
    { class: "sw-line sw-scrubber" },
    h("div", { class: "sw-grow" }, scrubber.element),
    positionBox,
  );
  return {
    element: h("div", { class: "sw-row sw-wrap sw-transport" }, back, step, play, next, inject, reset, newest, track),
    paint({ columns, live }, row) {
      const last = columns.step.length - 1;
      const text = `${count(columns.step[row])} of ${count(columns.step[last])}`;
      scrubber.set(row, text, { min: 0, max: last, step: 1 });
      setText(position, text);
      positionBox.style.width = `${2 * count(columns.step[last]).length + 3}ch`;
      setText(play, frame ? "Pause" : "Play");
      show(newest, live);
      setAttributes(newest, { "aria-pressed": String(row === last) });
      show(inject, Boolean(view.get("_controls")?.replayable));
      // A button that is really disabled would drop the keyboard's focus.
      setAttributes(back, { "aria-disabled": String(row === 0) });
      for (const each of [step, next, inject]) setAttributes(each, { "aria-disabled": String(row === last) });
    },
  };
}
