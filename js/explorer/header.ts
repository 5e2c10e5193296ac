// Which model is shown, and whether it is still the one in memory.

import { button } from "../shared/controls";
import { h, needsKernel, setAttributes, setText, show } from "../shared/dom";
import { plural } from "../shared/format";
import { loader } from "../shared/loader";
import { runExport } from "../shared/run-export";
import { sharing } from "../shared/sharing";
import { errorBanner, progressLine } from "../shared/status";
import type { ExplorerView, ModelFacts } from "./types";

const SHARED =
  "The page shows some of the model's weights, its layers' names and all results. It holds no path, and no example or output unless you quote them.";

export function header(view: ExplorerView, buttons: HTMLElement[]): HTMLElement[] {
  const name = h("b", { class: "sw-clipped", role: "heading", "aria-level": 3 });
  const facts = h("span", { class: "sw-muted sw-clipped sw-grow" });
  const { opener, form, close } = loader(view);
  const refresh = button(
    "Refresh",
    "Read the weights again.",
    () => view.request("refresh", {}, { once: true }),
    "sw-primary",
  );
  const outOfDate = h("span", { class: "sw-grow" }, "The weights have changed, so these figures are out of date.");
  const stale = h("div", { class: "sw-row sw-banner", role: "alert", hidden: "" }, outOfDate, refresh);
  const run = runExport(view);
  const share = sharing(view, {
    file: "explorer.html",
    holds: SHARED,
    hasExamples: () => view.get("_model").hasOutputs,
  });
  const actions = h("span", { class: "sw-line sw-actions" }, ...buttons, run.opener, share.opener, opener);
  needsKernel(actions);
  let shown: ModelFacts | null = null;
  view.onPaint(() => {
    show(stale, view.get("stale"));
    const model = view.get("_model");
    if (!model || model === shown) return;
    shown = model;
    close();
    setText(name, model.name);
    setText(facts, [plural(model.parameters, "parameter"), model.dtypes.join(", "), model.device].join(" · "));
    setAttributes(facts, {
      title: [`The kinds of the layers come from ${model.structure}.`, ...model.notes].join(" "),
    });
  });
  return [
    h(
      "div",
      { class: "sw-row sw-header" },
      h("span", { class: "sw-line sw-grow" }, name, facts, progressLine(view)),
      actions,
    ),
    form,
    run.form,
    share.form,
    errorBanner(view),
    stale,
  ];
}
