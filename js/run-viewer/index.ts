import "../shared/base.css";
import "./run-viewer.css";
import type { RenderProps } from "@anywidget/types";
import { h, setText, show } from "../shared/dom";
import { View } from "../shared/view";
import { chooser } from "./chooser";
import { curves, type Zoom } from "./curves";
import { curveControls, header, stepControl } from "./header";
import { histograms } from "./histograms";
import { lab } from "./lab";
import { changes, keyed } from "./parts";
import { join } from "./series";
import { source } from "./source";
import { texts } from "./texts";
import type { Card, CardPayload, Logged, SeriesPayload, Traits } from "./types";

const KIND_MARKS = { scalars: "", histograms: "histogram", text: "text" };

/** A run keeps its colour for as long as it is shown. */
function recoloured(before: ReadonlyMap<string, number>, runs: readonly string[]): Map<string, number> {
  const colours = new Map([...before].filter(([run]) => runs.includes(run)));
  for (const run of runs) {
    let free = 0;
    while ([...colours.values()].includes(free)) free++;
    if (!colours.has(run)) colours.set(run, free);
  }
  return colours;
}

function render({ model, el }: RenderProps): () => void {
  const view = new View<Traits>(model, el, "Run viewer");
  const [runs, tags, step] = [chooser(view, "runs", "Runs"), chooser(view, "tags", "Tags"), stepControl(view)];
  const [grid, stack] = [h("div", { class: "sw-runs-curve-grid" }), h("div", { class: "sw-runs-stack" })];
  const hint = h("div", { class: "sw-muted" });
  const side = h("div", { class: "sw-runs-choosers" }, runs.element, tags.element);
  const main = h("div", { class: "sw-runs-stack" }, grid, step.element, stack, hint);
  const body = h("div", { class: "sw-section sw-runs-body" }, side, main);
  const from = source(view);
  view.root.append(...header(view, from), curveControls(view), body, lab(view, el));

  const zoom: Zoom = { span: null };
  const make = (card: CardPayload) =>
    card.kind === "scalars" ? curves(view, card, zoom) : (card.kind === "text" ? texts : histograms)(view, card);
  const places = [keyed<Card>(grid), keyed<Card>(stack)];
  const [newCards, newRuns, newListing, newAxis] = [changes(), changes(), changes(), changes()];
  let logged = new Map<CardPayload, Logged[]>();
  let colours = new Map<string, number>();
  let marks = new Map<string, string>();
  let endings = new Map<string, string>();
  let tagNames: string[] = [];

  view.onPaint(() => {
    const now = from.shown();
    if (!now) return;
    const { listing, cards, base, runs: chosenRuns, tags: chosenTags } = now;
    if (newRuns(...chosenRuns)) colours = recoloured(colours, chosenRuns);
    if (newAxis(view.get("log_x"))) zoom.span = null;
    if (newListing(listing)) {
      marks = new Map(listing.tags.map(([tag, kind]) => [tag, KIND_MARKS[kind]]));
      tagNames = [...marks.keys()];
      endings = new Map(listing.endings);
    }
    if (newCards(cards)) {
      const joined = (each: SeriesPayload) => ({ ...join(each, base), ending: endings.get(each.run) });
      logged = new Map(cards.map((card) => [card, card.series.map(joined)]));
    }
    runs.paint(listing.runs, chosenRuns, colours, endings);
    tags.paint(tagNames, chosenTags, marks);

    // What is unticked goes at once, even while the kernel is busy.
    const seriesOf = (card: CardPayload) => logged.get(card)?.filter((each) => colours.has(each.run)) ?? [];
    const shown = cards.filter((card) => chosenTags.includes(card.tag) && seriesOf(card).length);
    const groups = [shown.filter((card) => card.kind === "scalars"), shown.filter((card) => card.kind !== "scalars")];
    groups.forEach((group, i) => {
      places[i](group, (card) => `${card.kind} ${card.tag}`, make).forEach((part, j) => {
        part.paint(seriesOf(group[j]), colours);
      });
    });
    step.paint(groups[1].flatMap(seriesOf));
    show(grid, groups[0].length > 0);
    show(stack, groups[1].length > 0);
    const waiting = view.get("follow") ? "They appear here as they are written." : "Tick Follow to wait for them.";
    const help = hintText(chosenRuns.length, tagNames.length, chosenTags.length, groups[0].length, shown.length);
    setText(hint, listing.runs.length ? help : `This folder has no runs yet. ${waiting}`);
  });
  return view.close;
}

function hintText(runs: number, offered: number, tags: number, curves: number, cards: number): string {
  if (curves) return "Drag over a curve to zoom, Shift + drag to pan, and double-click for all steps.";
  if (cards) return "";
  if (!runs) return "Choose a run.";
  if (!offered) return "These runs have no scalars, histograms or text yet.";
  return tags ? "Nothing to show for these runs and tags yet." : "Choose a tag.";
}

export default { render };
