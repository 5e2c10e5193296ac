import "../shared/base.css";
import "../shared/series.css";
import "./explorer.css";
import "./distill.css";
import "./layers.css";
import "./outputs.css";
import "./results.css";
import "./shape.css";
import type { RenderProps } from "@anywidget/types";
import { codeLine } from "../shared/code-line";
import { h, needsKernel, show } from "../shared/dom";
import { View } from "../shared/view";
import { companions } from "./companions";
import { followDistilled, stepsShown } from "./distilled";
import { examples } from "./examples";
import { exporter } from "./exporter";
import { decodeRemains, decodeTable, lookUp } from "./figures";
import { goal } from "./goal";
import { header } from "./header";
import { headline } from "./headline";
import { layerList } from "./layer-list";
import { layerPanel } from "./layer-panel";
import { method } from "./method";
import { notices } from "./notices";
import { outputs } from "./outputs";
import { stateCode } from "./python";
import { results } from "./results";
import { scheduleStrip } from "./schedule-strip";
import { shape } from "./shape";
import { tabs } from "./tabs";
import { target } from "./target";
import type { Traits } from "./types";

const TURNS = 4;
const SETTLE_MILLISECONDS = 80;

/** For a payload that takes a moment to unpack: null until then, and a repaint when it is there. */
function unpacking<P, R>(view: View<Traits>, decode: (payload: P) => Promise<R>): (payload: P | null) => R | null {
  let [latest, result]: [P | null, R | null] = [null, null];
  return (payload) => {
    if (payload === latest) return result;
    [latest, result] = [payload, null];
    if (payload === null) return null;
    decode(payload).then((decoded) => {
      if (payload === latest) result = decoded;
      view.repaint();
    });
    return null;
  };
}

function render({ model, el }: RenderProps): () => void {
  const view = new View<Traits>(model, el, "Explorer");
  view.onScreen = () => ({
    model: view.get("_model").id,
    sparsity: view.get("sparsity"),
    options: view.get("_options"),
    step: view.get("step"),
    format: view.get("_format"),
  });
  followDistilled(view);
  const data = examples(view);
  const pages = tabs(view, [
    {
      name: "shape",
      label: "Shape",
      help: "Which heads and channels stay.",
      kind: "",
      panels: [shape(view)],
      offered: () => view.get("_table").structure !== null,
    },
    {
      name: "masks",
      label: "Masks",
      help: "Which weights go.",
      kind: "sw-sides",
      panels: [layerList(view), layerPanel(view)],
      offered: () => true,
    },
    {
      name: "outputs",
      label: "Outputs",
      help: "What the dense and the pruned model answer.",
      kind: "",
      panels: [outputs(view)],
      offered: () => view.get("_model").hasOutputs,
    },
    {
      name: "results",
      label: "Results",
      help: "Every model that was measured, by quality, size and speed.",
      kind: "",
      panels: [results(view)],
      offered: () => view.get("_model").metric.measured,
    },
  ]);
  const [drawer, body] = [
    h("div", { class: "sw-row sw-wrap sw-inset sw-method", hidden: "" }),
    h("div", { class: "sw-body" }),
  ];
  const [aim, schedule] = [goal(view, data, drawer, body), scheduleStrip(view)];
  const [notes, menus] = [notices(view), method(view, drawer)];
  const panels = [notes, headline(view, data.offer), target(view), menus, schedule, pages];
  const [code, saver] = [codeLine(), exporter(view)];
  code.element.append(saver.opener);
  needsKernel(aim.element, saver.opener);
  body.append(...panels.map((panel) => panel.element), saver.form, code.element);
  view.root.append(...header(view, companions(view, el)), ...data.elements, aim.element, body);

  const [unpackTable, unpackRemains] = [unpacking(view, decodeTable), unpacking(view, decodeRemains)];
  let [held, frame, settling, settled] = [false, 0, 0, false];
  const settle = () => {
    settled = true;
    view.repaint();
  };
  view.onPaint(() => {
    // Measuring gives way to a drag, which on a small machine needs the same cores.
    if (held !== view.dragging) {
      held = view.dragging;
      view.send("hold", { held });
    }
    const [table, remains] = [unpackTable(view.get("_table")), unpackRemains(view.get("_remains"))];
    // The other payloads belong to the new table, so the last picture stays for the moment that it takes.
    if (!table) return;
    const [options, sparsity, step] = [view.get("_options"), view.get("sparsity"), view.get("step")];
    const figures = lookUp(table, {
      options,
      sparsity,
      step,
      exact: view.get("_exact"),
      remains,
      curve: view.get("_curve"),
      distill: stepsShown(view),
    });
    view.root.classList.toggle(
      "sw-outdated",
      figures.pending || view.get("_storage").precision !== options.precision || view.get("stale"),
    );
    // While the mouse moves, minor figures take turns. As soon as it rests, all are brought up to date.
    const hurried = view.dragging && !settled;
    const due = (slot: number) => !hurried || (frame + slot) % TURNS === 0;
    [frame, settled] = [frame + 1, false];
    clearTimeout(settling);
    if (hurried) settling = setTimeout(settle, SETTLE_MILLISECONDS);
    // A narrowed model is not trained towards its shape, so it shows only a schedule that its recipe brought.
    show(schedule.element, !table.structure || options.schedule !== null);
    // Its notes change from stop to stop, so they stand where they cannot move the slider.
    const [place, neighbour] = table.structure ? [schedule.element, menus.element] : [panels[1].element, null];
    if (notes.element.previousElementSibling !== neighbour) place.before(notes.element);
    for (const panel of [aim, ...panels]) if (!panel.element.hidden) panel.paint(figures, due);
    if (due(0)) code.set(stateCode(sparsity, options, step, view.get("_arguments")));
  });
  return view.close;
}

export default { render };
