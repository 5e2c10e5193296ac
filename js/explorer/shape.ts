// The Shape tab: the heads and the channels that each block keeps.
// Each column's marks are two paths over all the lines, since an element per head would be laid out in every frame.

import { numberBox } from "../shared/controls";
import { h, needsKernel, setAttributes, setText, show, svg } from "../shared/dom";
import { count, shifted } from "../shared/format";
import { macsKept, macsLeft, prefixed } from "./costs";
import { type Figures, type Panel, perUnit, type Table, unitsKept, unitsOf } from "./figures";
import { shortenerOf } from "./names";
import { nearestStop } from "./schedule";
import { unpinned } from "./selection";
import { changeOptions, type ExplorerView, type Structure } from "./types";

const [LINE_HEIGHT, MARK_TOP, MARK_HEIGHT, HEAD_WIDTH] = [28, 5, 18, 21];
const [LINES_ON_SCREEN, LINES_PAINTED_AT_ONCE] = [15, 6];

/** One line of the tab, with the table's row of its heads and that of its channels. */
export interface Line {
  label: string;
  heads: number | null;
  channels: number | null;
}

/** Groups of heads and of channels share a line if they lie in one numbered block. */
export function linesOf(names: string[], units: Structure["units"], shorten: (name: string) => string): Line[] {
  const blocks = names.map((name) => /^.*?\.\d+(?=\.)/.exec(name)?.[0]);
  const withHeads = new Set(blocks.filter((_, row) => units[row] === "head"));
  const lines: (Line & { block?: string })[] = [];
  names.forEach((name, row) => {
    const [block, side] = [
      withHeads.has(blocks[row]) ? blocks[row] : undefined,
      units[row] === "head" ? "heads" : "channels",
    ] as const;
    const own = lines.filter((line) => block !== undefined && line.block === block);
    const free = own.find((line) => line[side] === null);
    if (free) free[side] = row;
    else lines.push({ label: block && !own.length ? block : name, heads: null, channels: null, [side]: row, block });
  });
  const tail = (block: string) => block.split(".").slice(-2).join(".");
  const tailsDiffer = new Set([...withHeads].map((block) => block && tail(block))).size === withHeads.size;
  return lines.map(({ label, heads, channels, block }) => ({
    label: label !== block ? shorten(label) : tailsDiffer ? tail(label) : label,
    heads,
    channels,
  }));
}

/** A rectangle on a line. Plain ones on whole pixels are far quicker to draw than rounded ones. */
function mark(line: number, left: number, width: number): string {
  const [from, to] = [Math.round(left), Math.round(left + Math.max(1, width))];
  return `M${from},${line * LINE_HEIGHT + MARK_TOP}H${to}v${MARK_HEIGHT}H${from}Z`;
}

function marks(view: ExplorerView, kind: string) {
  const [whole, kept] = [svg("path", { class: "sw-gone" }), svg("path")];
  const element = h("div", { class: kind }, svg("svg", {}, whole, kept));
  return { element, whole, kept, size: view.measure(element) };
}

export function headCount(figures: Figures): { kept: number; all: number } {
  const { table } = figures;
  const rows = table.layers.flatMap((_, row) => (table.structure?.units[row] === "head" ? [row] : []));
  const sum = (units: (row: number) => number) => rows.reduce((all, row) => all + units(row) * perUnit(table, row), 0);
  return { kept: sum((row) => unitsKept(figures, row)), all: sum((row) => unitsOf(table, row)) };
}

function groupCells(view: ExplorerView, table: Table, row: number, label: string) {
  const [{ name }, what] = [table.layers[row], `${table.structure?.units[row]}s`];
  const all = unitsOf(table, row) * perUnit(table, row);
  const attributes = { type: "button", class: "sw-plain", "aria-label": `Weights of the ${what} of ${label}` };
  const opener = h("button", { ...attributes, title: `${name}: ${count(all)} ${what} in the dense model` });
  opener.addEventListener("click", () => view.set({ layer: name, _tab: "masks" }));
  const kept = h("output", { class: "sw-share", "aria-label": `${label} ${what}`, "aria-live": "off" });
  const box = numberBox({
    label: `Pinned ${what} of ${label}`,
    refuse: (value) =>
      Number.isInteger(value) && value >= 0 && value <= all ? null : `Keep from 0 to ${count(all)} ${what}.`,
    entered: (value) =>
      changeOptions(view, { pins: [...new Map(view.get("_options").pins).set(name, 1 - value / all)] }),
    complain: (text) => view.complain(text),
  });
  box.element.inert = view.isPage;
  return {
    elements: [h("span", { role: "cell", class: "sw-marks" }, opener), h("span", { role: "cell" }, kept, box.element)],
    paint(figures: Figures) {
      const now = unitsKept(figures, row) * perUnit(table, row);
      setText(kept, count(now));
      show(kept, figures.pins[row] === null);
      show(box.element, figures.pins[row] !== null);
      if (figures.pins[row] !== null) box.set(now);
    },
  };
}

function shapeLine(view: ExplorerView, table: Table, line: Line, sides: ("heads" | "channels")[]) {
  const rows = sides.flatMap((side) => line[side] ?? []);
  const groups = sides.map((side) => (line[side] === null ? null : groupCells(view, table, line[side], line.label)));
  const work = h("span", { class: "sw-share" });
  const title = "Hold this shape, which the slider then leaves alone.";
  const pin = h(
    "button",
    { type: "button", class: "sw-plain sw-pin", title, "aria-label": `Pin ${line.label}` },
    "pin",
  );
  needsKernel(pin);
  let toggle = () => {};
  pin.addEventListener("click", (event) => event.detail < 2 && toggle());
  const element = h(
    "div",
    { class: "sw-shape-line", role: "row" },
    h("span", { role: "rowheader", class: "sw-clipped sw-name", title: line.label }, h("bdi", {}, line.label)),
    ...groups.flatMap((each) => each?.elements ?? [h("span", { role: "cell" }), h("span", { role: "cell" })]),
    h("span", { role: "cell" }, work),
    h("span", { role: "cell", class: "sw-right" }, pin),
  );
  return {
    element,
    paint(figures: Figures) {
      for (const group of groups) group?.paint(figures);
      const macs = view.get("_macs");
      setText(
        work,
        macs?.table === figures.table.id ? `${(100 * macsKept(figures, macs, rows)).toFixed(0)}% kept` : "…",
      );
      const isPinned = rows.some((row) => figures.pins[row] !== null);
      setAttributes(pin, { "aria-pressed": String(isPinned) });
      toggle = () => {
        const [{ layers }, { pins }] = [figures.table, view.get("_options")];
        const held = (row: number) => shifted(nearestStop(1 - unitsKept(figures, row) / unitsOf(table, row)), -3);
        changeOptions(view, {
          pins: isPinned
            ? rows.reduce((left, row) => unpinned(left, layers, layers[row]), pins)
            : [...pins, ...rows.map((row): [string, number] => [layers[row].name, held(row)])],
        });
      };
    },
  };
}

export function shape(view: ExplorerView): Panel {
  const [heads, channels] = [marks(view, "sw-heads"), marks(view, "sw-channels")];
  const overlay = h(
    "div",
    { class: "sw-shape-line sw-shape-marks", "aria-hidden": "true" },
    heads.element,
    channels.element,
  );
  const head = h("div", { class: "sw-shape-line sw-shape-head sw-muted", role: "row" });
  const list = h("div", { class: "sw-shape-list", role: "rowgroup" });
  const grid = h("div", { class: "sw-live", role: "table", "aria-label": "Shape" }, head, list);
  const total = h("output", { class: "sw-share", "aria-label": "Multiplications", "aria-live": "off" });
  const toWeights = h("span", {}, " Click what is blue to see its weights.");
  const hint = h("div", {}, "What is not listed keeps its size.", toWeights);

  let lines: Line[] = [];
  let shown: ReturnType<typeof shapeLine>[] = [];
  let [listed, mostHeads] = ["", 0];
  let arrangedFor: Table | null = null;
  let firstOnScreen = 0;
  list.addEventListener("scroll", () => {
    firstOnScreen = Math.floor(list.scrollTop / LINE_HEIGHT);
    view.repaint();
  });
  /** A drag leaves out the lines that are scrolled away. */
  const isNeeded = (at: number) => !view.dragging || (at >= firstOnScreen && at < firstOnScreen + LINES_ON_SCREEN);

  /** A pin brings a new table of the same groups. Their lines then stay, and so does the focus. */
  function arrange(table: Table, { units, blocks }: Structure): void {
    const names = table.layers.map((layer) => layer.name);
    const key = JSON.stringify([view.get("_model").id, names, units]);
    arrangedFor = table;
    if (key === listed) return;
    listed = key;
    lines = linesOf(names, units, (name) => blocks[table.rows.get(name) ?? -1] ?? shortenerOf(table)(name));
    const sides = (["heads", "channels"] as const).filter((side) => lines.some((line) => line[side] !== null));
    mostHeads = Math.max(
      0,
      ...lines.map(({ heads }) => (heads === null ? 0 : unitsOf(table, heads) * perUnit(table, heads))),
    );
    const [hasHeads, areBlocks] = [mostHeads > 0, units[0] === "block"];
    const titles = {
      heads: "Attention heads",
      channels: areBlocks ? "Kept" : hasHeads ? "Feed-forward channels" : "Channels",
    };
    const columnHead = (text: string, kind = "") => h("span", { role: "columnheader", class: kind }, text);
    head.replaceChildren(
      columnHead(hasHeads || areBlocks ? "Block" : "Group"),
      ...sides.map((side) => columnHead(titles[side], "sw-two")),
      columnHead("Multiplications", "sw-two"),
    );
    grid.dataset.sides = sides.join(" ");
    grid.style.setProperty("--sw-heads", `${Math.max(mostHeads * HEAD_WIDTH, 90)}px`);
    show(heads.element, hasHeads);
    show(channels.element, sides.includes("channels"));
    shown = lines.map((line) => shapeLine(view, table, line, sides));
    list.replaceChildren(...shown.map((line) => line.element), overlay);
    list.style.height = `${lines.length * LINE_HEIGHT}px`;
  }

  function paintMarks(figures: Figures, { headOrders }: Structure): void {
    const { table } = figures;
    const pitch = Math.min(HEAD_WIDTH, heads.size.width / mostHeads);
    const paths = { heads: ["", ""], channels: ["", ""] };
    lines.forEach((line, at) => {
      if (!isNeeded(at)) return;
      if (line.heads !== null) {
        const order = headOrders[line.heads];
        const gone = order.length - unitsKept(figures, line.heads) * perUnit(table, line.heads);
        order.forEach((head, rank) => {
          paths.heads[Number(rank >= gone)] += mark(at, head * pitch, pitch - (pitch > 10 ? 3 : 1));
        });
      }
      if (line.channels === null) return;
      const share = unitsKept(figures, line.channels) / unitsOf(table, line.channels);
      paths.channels[0] += mark(at, 0, channels.size.width);
      if (share) paths.channels[1] += mark(at, 0, share * channels.size.width);
    });
    for (const [{ whole, kept }, [grey, blue]] of [
      [heads, paths.heads],
      [channels, paths.channels],
    ] as const) {
      setAttributes(whole, { d: grey });
      setAttributes(kept, { d: blue });
    }
  }

  return {
    element: h("div", { class: "sw-shape" }, grid, h("div", { class: "sw-muted sw-shape-foot" }, total, hint)),
    paint(figures, due) {
      const { table } = figures;
      if (!table.structure) return;
      if (arrangedFor !== table) arrange(table, table.structure);
      paintMarks(figures, table.structure);
      shown.forEach((line, at) => {
        if (isNeeded(at) && (shown.length <= LINES_PAINTED_AT_ONCE || due(at))) line.paint(figures);
      });
      show(toWeights, !view.isPage || Boolean(view.get("_layer")));
      const macs = view.get("_macs");
      if (macs?.table !== table.id) setText(total, "");
      else if (due(1))
        setText(
          total,
          `Multiplications for one example: ${prefixed(macsLeft(figures, macs), "")} of ${prefixed(macs.total, "")}.`,
        );
    },
  };
}
