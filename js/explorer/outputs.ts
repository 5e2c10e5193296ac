// What the dense model and the pruned one write or predict, side by side.

import { actionButton, labelled } from "../shared/controls";
import { h, needsKernel, onKeys, setText, show } from "../shared/dom";
import { metricText } from "./costs";
import type { Figures, Panel } from "./figures";
import type { Case, Comparison, ExplorerView, ModelFacts, Piece, Predictions } from "./types";

/** How many characters at the start of a text are those of the dense one, in whole words. */
export function sharedStart(dense: string, text: string): number {
  const words = (each: string) => each.match(/\s*[\p{L}\p{N}]+|\s*\S|\s+/gu) ?? [];
  const [theirs, ours] = [words(dense), words(text)];
  const differs = ours.findIndex((word, at) => word !== theirs[at]);
  return differs < 0 ? text.length : ours.slice(0, differs).join("").length;
}

/** Small models often go on with empty lines until they are stopped. */
export function folded(text: string): string {
  return text.replace(/\n{3,}/g, (run) => ` ↵×${run.length}\n`);
}

function writing(prompt: string, written: string[], heads: HTMLElement[]): HTMLElement {
  const texts = written.map(folded);
  const cards = texts.map((text, at) => {
    const same = sharedStart(texts[0], text);
    const words = h("div", { class: "sw-written" }, h("span", { class: "sw-prompt" }, prompt), text.slice(0, same));
    if (same < text.length)
      words.append(h("mark", { title: "From here on, it differs from the dense model." }, text.slice(same)));
    if (!written[at].trim()) words.append(h("i", { class: "sw-muted" }, " (it writes no words)"));
    return h("div", { class: "sw-card" }, heads[at], words);
  });
  return h("div", { class: "sw-cards" }, ...cards);
}

/** The entities, or the answer, where they stand in the text. */
function marked(pieces: Piece[]): (Node | string)[] {
  return pieces.map(({ text, tag, right }) => {
    if (tag === null) return text;
    const span = h("mark", { class: right ? "sw-agrees" : "" }, right ? text : `✗\u00a0${text}`);
    if (tag) span.append(h("small", {}, tag));
    return span;
  });
}

function answerCell({ answers, right, hits, marks }: Case, at: number): HTMLElement {
  if (marks) return h("td", {}, ...marked(marks[at]));
  if (!hits) return h("td", {}, right[at] ? answers[at] : h("mark", {}, `✗ ${answers[at]}`));
  const items = hits[at].map(({ text, right }) =>
    h(
      "li",
      { title: text },
      h("div", { class: "sw-clipped" }, right ? h("mark", { class: "sw-agrees" }, `✓ ${text}`) : text),
    ),
  );
  return h("td", {}, h("ol", { class: "sw-hits" }, ...items));
}

function caseTable(cases: Case[], heads: HTMLElement[]): HTMLElement {
  const hasLabels = cases.some((each) => each.label !== null && !each.hits);
  // A text whose entities are marked stands in every column already.
  const hasExamples = !cases.every(({ text, marks }) =>
    marks?.[0]
      .map((piece) => piece.text)
      .join("")
      .startsWith(text.replace(/…$/, "")),
  );
  const rows = cases.map((each) => {
    const { text, picture, label, labelMarks } = each;
    const example = h("div", { class: "sw-line" }, h("span", { class: picture ? "sw-muted sw-clipped" : "" }, text));
    if (picture) example.prepend(h("img", { src: `data:image/jpeg;base64,${picture}`, alt: "" }));
    const given = each.answers.map((_, at) => answerCell(each, at));
    const truth = h("td", {}, ...(labelMarks ? marked(labelMarks) : [label ?? ""]));
    return h("tr", {}, ...(hasExamples ? [h("td", {}, example)] : []), ...(hasLabels ? [truth] : []), ...given);
  });
  const names = [...(hasExamples ? [cases[0].hits ? "Query" : "Example"] : []), ...(hasLabels ? ["Label"] : [])].map(
    (name) => h("div", { class: "sw-muted" }, name),
  );
  const head = h(
    "tr",
    {},
    ...[...names, ...heads.slice(0, cases[0].answers.length)].map((each) => h("th", { scope: "col" }, each)),
  );
  const table = h("table", { "aria-label": "Changed predictions" }, h("thead", {}, head), h("tbody", {}, ...rows));
  return h("div", { class: `sw-cases ${cases[0].hits || cases[0].marks ? "sw-long" : ""}`, tabindex: 0 }, table);
}

function drawn(comparison: Comparison, heads: HTMLElement[]): HTMLElement[] {
  if (comparison.kind === "writing") return [writing(comparison.prompt, comparison.texts, heads)];
  const kind = comparison.kind === "failed" ? "sw-trouble sw-saved" : "sw-muted";
  const summary = h("div", { class: kind, role: "note", "aria-label": "Summary" }, comparison.summary);
  return comparison.kind === "cases" && comparison.cases.length
    ? [summary, caseTable(comparison.cases, heads)]
    : [summary];
}

export function outputs(view: ExplorerView): Panel {
  const box = h("input", { type: "text", class: "sw-grow", spellcheck: "false" });
  const submit = () => {
    view.set({ _prompt: box.value });
    view.request("predict", {}, { once: true });
  };
  onKeys(box, { Enter: submit });
  const field = labelled("Prompt", "Each model always takes its likeliest next word.", box);
  field.classList.add("sw-grow");
  const write = actionButton("Write", "Run the models on this text.", submit);
  const asking = h("div", { class: "sw-line" }, field, write);
  const again = actionButton("Compare", "Run the models on the held-out examples.", submit);
  needsKernel(asking, again);
  const waiting = h("span", { class: "sw-muted" });
  const status = h("div", { class: "sw-line sw-waiting" }, waiting, again);
  const answers = h("div", { class: "sw-answers" });
  const heads = [0, 1, 2].map(() => h("div", { class: "sw-muted" }));

  function paintHeads({ columns }: Predictions, { curve }: Figures): void {
    const [{ metric }, results] = [view.get("_model"), view.get("_results")];
    columns.forEach(([title, id], at) => {
      const value =
        results?.rows.find((each) => each.id === id && !each.partOfExamples)?.metric ?? (at ? null : curve?.dense);
      setText(heads[at], value == null ? title : `${title} · ${metric.label} ${metricText(metric, value)}`);
    });
  }

  let [model, painted]: [ModelFacts | null, Predictions | null] = [null, null];
  return {
    element: h("div", { class: "sw-outputs" }, asking, answers, status),
    paint(figures) {
      const shown = view.get("_predictions");
      if (model !== view.get("_model")) {
        model = view.get("_model");
        show(asking, model.prompt !== null);
        setText(field.firstElementChild!, model.chats ? "Message" : "Prompt");
        setText(write, model.chats ? "Answer" : "Write");
        box.placeholder = model.prompt ?? "";
        box.value ||= view.get("_prompt");
      }
      const isCurrent =
        shown?.table === figures.table.id &&
        !figures.pending &&
        !view.get("stale") &&
        String(shown.levels) === String(figures.levels) &&
        shown.precision === view.get("_options").precision &&
        shown.repair === view.get("_options").repair &&
        shown.distill === figures.distill &&
        shown.asked === view.get("_prompt");
      answers.classList.toggle("sw-old", !isCurrent);
      // Nothing comes or goes under a drag.
      if (view.dragging) return;
      if (painted !== shown) answers.replaceChildren(...(shown ? drawn(shown.comparison, heads) : []));
      painted = shown;
      if (shown) paintHeads(shown, figures);
      const stopped = Boolean(figures.curve?.paused) && !view.get("_progress")?.length;
      const doing = view.get("_progress")?.some((job) => job.lane === "repair")
        ? "Waiting for the repair…"
        : "Running the models…";
      const why = stopped ? "Stopped before this setting was run." : doing;
      setText(waiting, isCurrent ? "" : view.isPage ? "This page holds only the outputs above." : why);
      show(again, !isCurrent && stopped && asking.hidden === true);
    },
  };
}
