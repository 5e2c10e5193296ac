// The lab's other screen: which layers overflow, under a slider for the loss scale.

import { actionButton, button, slider } from "../shared/controls";
import { h, isolated, needsKernel, setAttributes, setText, show } from "../shared/dom";
import { embedder } from "../shared/embed";
import { count } from "../shared/format";
import { tile } from "../shared/tiles";
import { layerMap } from "./layer-map";
import { layerTable } from "./layer-table";
import { type Survey, surveyOf } from "./layers";
import type { LabView } from "./types";
import { bitsText, plainScale, shortScale, tail } from "./words";

const worst = (survey: Survey) => (survey.first < 0 ? survey.tightest : survey.first);

function figures() {
  const scale = tile("Scale", "What the loss is multiplied by. It moves the gradients, and not the forward pass.");
  const safe = tile("Safe scales", "Nothing overflows there, and no gradient loses 1% of its magnitude to zero.");
  const over = tile("Overflowing", "How many of the outputs and gradients hold a value that is too large.");
  const bits = tile("Bits left", "How often the largest value of all can double before it overflows.");
  return {
    element: h(
      "div",
      { class: "sw-section sw-tiles sw-four-tiles sw-live" },
      ...[scale, safe, over, bits].map((each) => each.element),
    ),
    paint(survey: Survey) {
      const { layers, length, tightest } = survey;
      const [short, plain] = [shortScale(survey.scale), plainScale(survey.scale)];
      scale.set(short, short === plain ? "\u00a0" : plain);
      const none = layers.forward === length ? "unknown" : "none";
      safe.set(layers.safe?.map(shortScale).join(" to ") ?? none, `in ${layers.format}, for this batch`);
      const overflowing = layers.modules.filter((_, row) => survey.share("overflowed", row)).length;
      over.set(count(overflowing), `of ${count(length)} tensors`);
      bits.set(bitsText(survey.bits(tightest)), tail(layers.modules[tightest]));
    },
  };
}

function scaleSlider(view: LabView) {
  const track = slider("Loss scale", { min: 0, max: 1, step: 1 }, (stop) => {
    const scale = view.get("_layers")?.scales[stop];
    if (scale) view.set({ scale });
  });
  const band = h("div", { class: "sw-muted" }, "safe");
  const label = h("span", { class: "sw-muted", title: "Each stop doubles the scale." }, "Loss scale");
  const below = h("div", { class: "sw-safe-scales", "aria-hidden": "true" }, band);
  return {
    element: h("div", { class: "sw-row sw-scale-slider" }, label, h("div", { class: "sw-grow" }, track.element, below)),
    paint({ layers: { scales, safe }, stop, scale }: Survey) {
      const last = scales.length - 1;
      track.set(stop, plainScale(scale), { min: 0, max: last, step: 1 });
      show(band, Boolean(safe));
      const [from, to] = (safe ?? [0, 0]).map((each) => (100 * scales.indexOf(each)) / last);
      setAttributes(band, { style: `left: ${from}%; right: ${100 - to}%` });
    },
  };
}

export function headroom(view: LabView, host: HTMLElement): HTMLElement {
  let [choice, chosenIn] = [{ row: 0 }, ""];
  const choose = (row: number) => {
    choice = { row };
    view.repaint();
  };
  const [tiles, scale, map, table] = [figures(), scaleSlider(view), layerMap(view, choose), layerTable(view, choose)];
  const [event, outlook] = [h("b"), h("span")];
  const sentence = isolated("sw-section sw-sentence sw-outlook sw-live", h("div", {}, event, " ", outlook));
  setAttributes(sentence, { role: "status", "aria-label": "At this scale" });

  const find = button(
    "Go to the worst",
    "Choose the first overflow, or else the row with the fewest bits left.",
    () => {
      const survey = surveyOf(view);
      if (survey) choose(worst(survey));
    },
  );
  const inspect = actionButton(
    "Open in Inspector",
    "See the chosen module's output or weights as a histogram, below.",
    () => view.request("inspect", { name: view.get("_layers")?.name, row: choice.row }, { once: true }),
  );
  const close = button("Close Inspector", "Close the Inspector below.", () => view.request("close_inspector"));
  needsKernel(inspect);
  const embed = embedder(view, host, "Make an sw.Inspector in a cell.");
  const actions = h("div", { class: "sw-row sw-wrap sw-transport" }, find, inspect, close);
  const element = h("div", {}, tiles.element, scale.element, sentence, map.element, table.element, actions);

  view.onPaint(() => {
    const [survey, inspector] = [surveyOf(view), view.get("_inspector")];
    embed(inspector ? [inspector] : []);
    show(element, Boolean(survey));
    if (!survey) return;
    const { layers, stop, length, first } = survey;
    if (chosenIn !== `${layers.name} ${length}`)
      [choice, chosenIn] = [{ row: worst(survey) }, `${layers.name} ${length}`];
    setText(event, `At a scale of ${shortScale(survey.scale)}, ${layers.events[stop]}.`);
    setText(outlook, layers.outlook);
    setAttributes(sentence, { "data-tone": first < 0 ? "fine" : "trouble" });
    show(close, Boolean(inspector));
    tiles.paint(survey);
    scale.paint(survey);
    map.paint(survey, choice.row);
    table.paint(survey, choice);
  });
  return element;
}
