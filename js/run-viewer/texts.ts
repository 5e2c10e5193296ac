// One text tag: what each run logged last by the chosen step.

import { countUpTo } from "../shared/chart-data";
import { h, setText, show } from "../shared/dom";
import { count } from "../shared/format";
import { card, keyed, runLine, runOf } from "./parts";
import { rowAt } from "./series";
import type { Card, CardPayload, Logged, RunView } from "./types";

export function texts(view: RunView, { tag }: CardPayload): Card {
  const list = h("div");
  const rows = keyed<ReturnType<typeof runRow>>(list);

  function runRow({ run }: Logged) {
    const line = runLine(run);
    const body = h("pre", { class: "sw-runs-text", tabindex: 0, role: "group", "aria-label": `Text of ${run}` });
    return { element: h("div", {}, line.element, body), line, body };
  }

  return {
    element: card(tag, list),
    paint(series, colours) {
      rows(series, runOf, runRow).forEach(({ line, body }, i) => {
        const { run, steps, texts } = series[i];
        const row = rowAt(steps, view.get("step"));
        const where = row < 0 ? `nothing logged before step ${count(steps[0])}` : `step ${count(steps[row])}`;
        line.set(series[i], colours.get(run) ?? 0, where);
        show(body, row >= 0);
        if (row >= 0) setText(body, texts.slice(countUpTo(steps, steps[row] - 1), row + 1).join("\n\n"));
      });
    },
  };
}
