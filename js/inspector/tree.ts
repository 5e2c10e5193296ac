// The module tree: open, sort, filter and choose.

import { button, select } from "../shared/controls";
import { clamp, h, onKeys, setAttributes, setText, show } from "../shared/dom";
import { virtualList } from "../shared/virtual-list";
import { type Column, grow, isFlat, listed, matching, type Order, type TreeNode } from "./nodes";
import { treeRow } from "./tree-row";
import { choose, chosenTest, type InspectorView, type TreePayload } from "./types";

const OPEN_UP_TO = 40;
const GROUPS: Record<string, (node: TreeNode) => boolean> = {
  all: () => true,
  parameters: (node) => node.kind === "parameter",
  outputs: (node) => node.kind === "output",
  flagged: (node) => node.kind !== "module" && node.flagged.size > 0,
};
const HEADINGS: [string, string, string][] = [
  ["Name", "", "Sort in the model's own order, as a tree."],
  ["Parameters", "sw-in-right", "Sort all tensors by their number of parameters."],
  ["Share", "sw-in-right", "The share of all the model's parameters."],
  ["Largest", "sw-in-right sw-in-wide", "Sort all tensors by their largest finite magnitude."],
  ["Values", "sw-in-values", "The values near the mean. Orange ones are negative."],
  ["Flags", "", "✕ NaN or infinite values, ○ dead channels or units, ▲ far outliers."],
];

export function moduleTree(view: InspectorView) {
  const prefix = `sw-${Math.random().toString(36).slice(2)}-`;
  let payload: TreePayload | null = null;
  let nodes: TreeNode[] = [];
  let shown = new Set<TreeNode>();
  let items: TreeNode[] | null = null;
  let order: Order = { by: "Name", falling: false };
  let group = "all";
  let cursor: TreeNode | undefined;
  let revealed: TreeNode | undefined;
  let chosenFor = "";
  let loads: number | undefined;
  // A filter opens all that it finds, and leaves the plain tree as it was.
  const opened = new Set<string>();
  const closedWhileFiltering = new Set<string>();
  const filtering = () => group !== "all" || filter.value.trim() !== "";
  const isOpen = ({ name, children }: TreeNode) =>
    children.length > 0 && (filtering() ? !closedWhileFiltering.has(name) : opened.has(name));
  function setOpen(node: TreeNode, open: boolean): void {
    if (node.children.length) {
      const names = filtering() ? closedWhileFiltering : opened;
      names[open === filtering() ? "delete" : "add"](node.name);
    }
    items = null;
    view.repaint();
  }
  function refilter(): void {
    shown = matching(nodes, filter.value, GROUPS[group]);
    closedWhileFiltering.clear();
    items = null;
    list.element.scrollTop = 0;
    view.repaint();
  }

  const about = { placeholder: "Filter by name or type…", "aria-label": "Filter layers" };
  const filter = h("input", { type: "search", class: "sw-grow", ...about });
  filter.addEventListener("input", refilter);
  const groups = select("Show", "Which rows are listed.", (value) => {
    group = value;
    refilter();
  });
  const anyClosed = () => (items ?? []).some((node) => node.children.length && !isOpen(node));
  const fold = button("Expand all", "Open or close every module.", () => {
    const open = anyClosed();
    for (const node of nodes) setOpen(node, open);
  });
  fold.classList.add("sw-in-fold");
  const headers = HEADINGS.map(([label, kind, title]) => {
    if (!title.startsWith("Sort")) return h("span", { role: "columnheader", class: kind, title }, label);
    const sorter = h("button", { type: "button", class: "sw-plain", title }, label);
    sorter.addEventListener("click", () => {
      order = { by: label as Column, falling: order.by === label ? !order.falling : label !== "Name" };
      items = null;
      list.show([]); // a row looks different in a flat list, so none is kept
      list.element.scrollTop = 0;
      view.repaint();
    });
    return h("span", { role: "columnheader", class: kind }, sorter);
  });

  function activate(node: TreeNode): void {
    cursor = node;
    setOpen(node, !isOpen(node));
    choose(view, node);
  }
  const list = virtualList(view, (node: TreeNode) => {
    const total = view.get("_model")?.parameters ?? 1;
    const element = treeRow(payload as TreePayload, node, total, prefix + node.index, isFlat(order));
    element.addEventListener("click", () => activate(node));
    return { element };
  });
  list.element.tabIndex = -1;
  const head = h("div", { class: "sw-in-row sw-in-head sw-muted", role: "row" }, ...headers);
  const grid = h("div", { class: "sw-in-grid sw-live", role: "treegrid", "aria-label": "Modules", tabindex: 0 });
  const nothing = h("div", { class: "sw-muted sw-in-nothing" }, "Nothing matches.");
  grid.append(head, nothing, list.element);
  head.addEventListener("keydown", (event) => event.key !== "Tab" && event.stopPropagation());
  const move = (offset: number) => () => {
    if (!items?.length) return;
    cursor = items[clamp(items.indexOf(cursor as TreeNode) + offset, 0, items.length - 1)];
    if (!cursor.tiedTo) choose(view, cursor);
    view.repaint();
  };
  onKeys(grid, {
    ArrowUp: move(-1),
    ArrowDown: move(1),
    PageUp: move(-12),
    PageDown: move(12),
    Home: move(-Infinity),
    End: move(Infinity),
    Enter: () => cursor && activate(cursor),
    " ": () => cursor && activate(cursor),
    ArrowRight: () => cursor && (isOpen(cursor) ? move(1)() : setOpen(cursor, true)),
    ArrowLeft() {
      if (cursor && isOpen(cursor)) return setOpen(cursor, false);
      if (!isFlat(order)) cursor = cursor?.above ?? cursor;
      view.repaint();
    },
  });

  function follow(tree: TreePayload): void {
    if (tree !== payload) {
      // A filter for one model would hide most of another.
      if (loads !== view.get("_model")?.loads) [filter.value, group] = ["", "all"];
      loads = view.get("_model")?.loads;
      [payload, nodes, chosenFor] = [tree, grow(tree.rows), ""];
      refilter();
      if (nodes.length <= OPEN_UP_TO) for (const node of nodes) setOpen(node, true);
    }
    const choice = JSON.stringify([view.get("layer"), view.get("activation")]);
    if (choice === chosenFor) return;
    chosenFor = choice;
    cursor = nodes.find(chosenTest(view));
    for (let above = cursor?.above; above; above = above.above) if (!isOpen(above)) setOpen(above, true);
  }

  return {
    element: h("div", { class: "sw-in-tree" }, h("div", { class: "sw-line" }, filter, groups.element, fold), grid),
    /** Returns what passes the filter. */
    paint(tree: TreePayload): Set<TreeNode> {
      follow(tree);
      items ??= listed(shown, order, isOpen);
      if (cursor && cursor !== revealed) {
        const at = items.indexOf(cursor);
        if (at < 0 || (list.reveal(Math.min(at + 2, items.length - 1), items.length) && list.reveal(at, items.length)))
          revealed = cursor;
      }
      const rows = list.show(items);
      for (const [node, { element }] of rows) {
        setAttributes(element, { "aria-selected": String(chosenTest(view)(node)) });
        if (node.children.length) setAttributes(element, { "aria-expanded": String(isOpen(node)) });
        element.classList.toggle("sw-in-cursor", node === cursor);
      }
      setAttributes(grid, { "aria-activedescendant": (cursor && rows.get(cursor)?.element.id) ?? "" });
      for (const [index, [label, , title]] of HEADINGS.entries()) {
        const sort = label !== order.by ? "none" : order.falling ? "descending" : "ascending";
        if (title.startsWith("Sort")) setAttributes(headers[index], { "aria-sort": sort });
      }
      const refusal = view.get("_model")?.macs === null ? "Pass data= to see outputs." : null;
      groups.set(group, ["all", "parameters", { value: "outputs", refusal }, "flagged"]);
      setText(fold, anyClosed() || isFlat(order) ? "Expand all" : "Collapse all");
      grid.classList.toggle("sw-in-flat", isFlat(order));
      fold.disabled = isFlat(order);
      show(nothing, !items.length);
      return shown;
    },
  };
}
