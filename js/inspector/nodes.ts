// The rows as a tree, and which of them are listed in what order.

import type { Flag, Row } from "./types";

export interface TreeNode extends Row {
  index: number;
  depth: number;
  above: TreeNode | null;
  children: TreeNode[];
  /** Its own, and those of all below it. */
  flagged: Set<Flag>;
}

export type Column = "Name" | "Parameters" | "Largest";
export interface Order {
  by: Column;
  falling: boolean;
}

export function grow(rows: readonly Row[]): TreeNode[] {
  const nodes: TreeNode[] = [];
  for (const [index, row] of rows.entries()) {
    const above = nodes[row.parent] ?? null;
    const flagged = new Set(Object.keys(row.flags ?? {}) as Flag[]);
    nodes.push({ ...row, index, above, depth: above ? above.depth + 1 : 0, children: [], flagged });
    above?.children.push(nodes[index]);
  }
  for (const { above, flagged, largest, size } of [...nodes].reverse()) {
    if (!above) continue;
    for (const flag of flagged) above.flagged.add(flag);
    if (size && typeof largest === "number") above.largest = Math.max(above.largest ?? 0, largest);
  }
  return nodes;
}

/** The nodes that pass, with all above them. Words are looked for in names and in the types of modules. */
export function matching(nodes: readonly TreeNode[], text: string, wanted: (node: TreeNode) => boolean): Set<TreeNode> {
  const words = text.toLowerCase().split(/[\s*]+/);
  const found = new Set<TreeNode>();
  for (const node of nodes) {
    const about = `${node.name} ${(node.kind === "module" ? node : node.above)?.type ?? ""}`.toLowerCase();
    if (!wanted(node) || !words.every((word) => about.includes(word))) continue;
    for (let at: TreeNode | null = node; at && !found.has(at); at = at.above) found.add(at);
  }
  return found;
}

/** In the model's order the rows are a tree. Sorted by a figure they are a flat list of tensors, from all modules. */
export const isFlat = (order: Order) => order.by !== "Name";

export function listed(shown: Set<TreeNode>, order: Order, isOpen: (node: TreeNode) => boolean): TreeNode[] {
  const sign = order.falling ? -1 : 1;
  if (isFlat(order)) {
    const key = (node: TreeNode) => (order.by === "Parameters" ? node.size || -1 : (node.largest ?? -1));
    const tensors = [...shown].filter((node) => node.kind !== "module");
    // Outputs and tied names have no size. They come last, whichever way the rest is sorted.
    const lacks = (node: TreeNode) => Number(key(node) < 0);
    return tensors.sort((a, b) => lacks(a) - lacks(b) || sign * (key(a) - key(b)) || a.index - b.index);
  }
  const found: TreeNode[] = [];
  const visit = (siblings: TreeNode[]) => {
    for (const node of siblings.sort((a, b) => sign * (a.index - b.index))) {
      found.push(node);
      if (isOpen(node)) visit(node.children.filter((child) => shown.has(child)));
    }
  };
  visit([...shown].filter((node) => !node.above));
  return found;
}
