// The runs side by side, at the scrubbed step. It is the charts' legend too.

import { swatch } from "../shared/chart";
import { h, isolated, setAttributes, setText, show } from "../shared/dom";
import { count, decimal } from "../shared/format";
import { shareText } from "../shared/share";
import { metricText, orDash } from "./headline";
import { figuresAt } from "./look-up";
import type { LabView, Panel, Run } from "./types";

function runRow(view: LabView, run: Run) {
  const name = h("button", { type: "button", class: "sw-plain sw-clipped", title: `Show ${run.name}.` }, run.name);
  const cells = Array.from({ length: 5 }, () => h("span", { role: "cell", class: "sw-clipped" }));
  const element = h("div", { role: "row" }, h("span", { role: "rowheader" }, swatch(run.colour), name), ...cells);
  element.addEventListener("click", () => view.request("choose", { run: run.name }));
  return { element, name, cells };
}

export function runTable(view: LabView): Panel {
  const titles = ["Run", "State", "Step", "Sparsity", "Loss", "Metric"].map((title) =>
    h("span", { role: "columnheader", class: "sw-clipped" }, title),
  );
  const head = h("div", { role: "row", class: "sw-muted" }, ...titles);
  const table = h("div", { role: "table", "aria-label": "Runs", class: "sw-training-table" }, head);
  const element = isolated("sw-training-runs", table);
  let [rows, listed]: [ReturnType<typeof runRow>[], string] = [[], "[]"];
  const hint = h(
    "div",
    { class: "sw-muted sw-training-hint" },
    "Press Start. Each run is kept here, beside the others.",
  );
  return {
    element: h("div", {}, element, hint),
    paint({ task, runs, cursor }) {
      const names = JSON.stringify(runs.map((run) => [run.name, run.colour]));
      if (names !== listed) {
        [rows, listed] = [runs.map((run) => runRow(view, run)), names];
        table.replaceChildren(head, ...rows.map((row) => row.element));
        element.style.setProperty("--sw-runs", String(runs.length));
      }
      show(hint, !runs.length);
      setText(titles[5], task.percent ? "Accuracy" : (task.metric ?? ""));
      runs.forEach((run, i) => {
        const now = figuresAt(run, cursor);
        const texts = [
          run.state,
          orDash(now.step, count),
          orDash(now.sparsity, shareText),
          orDash(now.loss, decimal),
          task.metric === null ? "" : metricText(task, now.metric),
        ];
        for (const [place, text] of texts.entries()) setText(rows[i].cells[place], text);
        rows[i].cells[0].classList.toggle("sw-trouble", run.state === "stopped");
        setAttributes(rows[i].name, { "aria-pressed": String(run.chosen) });
        setAttributes(rows[i].element, { "data-chosen": String(run.chosen) });
      });
    },
  };
}
