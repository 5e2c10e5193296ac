// Make it sparse, smaller or faster, and where it must run.

import { button, select } from "../shared/controls";
import { h, setAttributes, setText, show } from "../shared/dom";
import { chosenRuntime } from "./exporter";
import type { Panel } from "./figures";
import { AS_IS, HELP } from "./method-help";
import { isNarrowing } from "./patterns";
import { changeOptions, type ExplorerView, type Start, type Traits } from "./types";

const GOALS = {
  sparse: "Set weights to zero. The shapes stay, so only a compact file or a sparse kernel gains.",
  smaller: "Round the weights to the lowest precision that the runtime holds, and remove heads and channels.",
  faster: "Remove heads and channels, repair what is left, and run it in the quickest runtime that takes it.",
};
type Goal = keyof typeof GOALS;
type Setting = Pick<Traits, "sparsity" | "_options" | "_format">;

/** The include list without the embeddings that smaller put there. They are there to be rounded, never pruned. */
export function withoutEmbeddings(view: ExplorerView): string[] {
  return view.get("_options").include.filter((name) => !view.get("_model").goals.embeddings.includes(name));
}

/** `form` brings examples. `menus` is the drawer under Method, and `body` is all that depends on the goal. */
export function goal(
  view: ExplorerView,
  form: { lend(to: HTMLElement | null): void },
  menus: HTMLElement,
  body: HTMLElement,
): Panel {
  const present = (): Goal => (isNarrowing(view.get("_options").pattern) ? view.get("_goal") : "sparse");
  const runtimes = () => view.get("_model").goals.runtimes;
  const runtime = (name?: string) => chosenRuntime(view, name);
  // What each goal was left at, and the goal that waits for examples.
  let left = new Map<Goal, Setting>();
  let awaited: Goal | null = null;

  function start(wanted: Goal): Setting {
    const [{ goals, targets }, { exclude }] = [view.get("_model"), view.get("_options")];
    if (wanted === "sparse") return { sparsity: 0.5, _options: { ...goals.sparse, exclude }, _format: targets[0].name };
    const fit = runtimes().filter((each) => !each.refusal);
    const where = wanted === "faster" ? fit.at(-1) : fit.find((each) => each === runtime());
    const { format, sparsity, ...rounding } = (where ?? runtimes()[0])[wanted];
    return { sparsity, _options: { ...goals.narrowed, ...rounding, exclude }, _format: format };
  }

  function choose(wanted: Goal): void {
    awaited = wanted === "sparse" || view.get("_model").hasData ? null : wanted;
    view.dismiss();
    if (awaited || wanted === present()) return;
    left.set(present(), {
      sparsity: view.get("sparsity"),
      _options: view.get("_options"),
      _format: view.get("_format"),
    });
    const narrowed = wanted === "sparse" ? {} : { _goal: wanted };
    const tab = view.get("_tab") === "masks" ? { _tab: "shape" as const } : {};
    view.set({ ...(left.get(wanted) ?? start(wanted)), ...narrowed, ...tab, step: null });
  }

  function round({ precision, include }: Pick<Start, "precision" | "include">): void {
    changeOptions(view, { precision, include: [...withoutEmbeddings(view), ...(precision ? include : [])] });
  }

  const buttons = (Object.keys(GOALS) as Goal[]).map((name) => ({
    name,
    element: button(name, GOALS[name], () => choose(name)),
  }));
  const switcher = h("span", { class: "sw-switch", role: "group", "aria-label": "Make it" });
  switcher.append(...buttons.map((each) => each.element));
  const runsIn = select("Runs in", "The runtime that the file is made for, and measured in.", (name) => {
    const [{ format, ...rounding }, options] = [runtime(name)[view.get("_goal")], view.get("_options")];
    const include = [...withoutEmbeddings(view), ...rounding.include];
    // A method that nobody has chosen gives way to the one whose shapes the runtime holds.
    const usual = runtime()[view.get("_goal")];
    const isUnchosen = options.pattern === usual.pattern && options.allocation === usual.allocation;
    const { pattern, allocation } = isUnchosen ? rounding : options;
    view.set({
      _format: format,
      _options: { ...options, pattern, allocation, precision: rounding.precision, include },
    });
  });
  const precision = select("Precision", "The number format that the weights are rounded to.", (value) =>
    round({ precision: value === AS_IS ? null : value, include: runtime()[view.get("_goal")].include }),
  );
  const grid = select("Grid", "The levels on which the runtime holds this precision.", (value) =>
    changeOptions(view, { precision: value }),
  );
  menus.append(grid.element);
  let isOpen = false;
  const opener = h("button", { type: "button", class: "sw-plain sw-muted sw-opener" }, "Method");
  opener.title = "The score, the allocation, the pattern and repair.";
  opener.addEventListener("click", () => {
    isOpen = !isOpen;
    view.repaint();
  });
  // A person who came here through the Pattern menu still has it in front of them.
  view.root.addEventListener("change", ({ target }) => {
    isOpen ||= (target as Element).closest(".sw-menus") !== null && isNarrowing(view.get("_options").pattern);
  });

  const label = h("span", { class: "sw-field" }, h("span", { class: "sw-muted" }, "Make it"), switcher);
  const row = h("div", { class: "sw-row sw-wrap sw-goal" }, label, runsIn.element, precision.element, opener);
  const why = h("div", { class: "sw-row sw-banner", role: "note", "aria-label": "Examples needed" });
  const asking = h("div", { hidden: "" }, why);

  let modelId: number | null = null;
  return {
    element: h("div", {}, row, menus, asking),
    paint() {
      const model = view.get("_model");
      if (modelId !== model.id) {
        [modelId, left] = [model.id, new Map()];
        if (awaited && model.hasData) choose(awaited);
      }
      if (view.dragging) return;
      if (present() !== "sparse") awaited = null;
      for (const { name, element } of buttons)
        setAttributes(element, { "aria-pressed": String(name === (awaited ?? present())) });
      const isNarrowed = present() !== "sparse";
      for (const each of [runsIn.element, precision.element, opener]) show(each, isNarrowed);
      show(menus, isNarrowed && isOpen);
      setAttributes(opener, { "aria-expanded": String(isOpen) });
      runsIn.set(
        runtime().name,
        runtimes().map(({ name, refusal }) => ({ value: name, refusal, text: refusal && `${name}: ${refusal}` })),
      );
      const [exact, { grids }] = [view.get("_options").precision ?? AS_IS, runtime()];
      const now = grids[exact] ?? exact;
      const own = Object.keys(grids).filter((name) => grids[name] === now);
      show(grid.element, own.length > 0);
      grid.set(exact, [{ value: now, text: "default" }, ...own]);
      setAttributes(grid.element.lastElementChild!, { title: HELP[exact] });
      precision.set(now, [...new Set([AS_IS, ...runtime().precisions, now])]);
      setAttributes(precision.element.lastElementChild!, { title: HELP[now] });

      show(asking, awaited !== null);
      show(body, awaited === null);
      setText(
        why,
        `To make it ${awaited}, add examples of what it will see. They show what can go, and what that costs.`,
      );
      form.lend(awaited ? asking : null);
    },
  };
}
