// The chosen layer: its mask and histogram, or why it stays dense.

import { button } from "../shared/controls";
import { h, isolated, needsKernel, setAttributes, setText, show } from "../shared/dom";
import { count } from "../shared/format";
import { type Panel, perUnit, unitSize, unitsOf } from "./figures";
import { histogram } from "./histogram";
import { mask } from "./mask";
import { shortenerOf } from "./names";
import { leaveDense, pruneToo } from "./selection";
import type { ExplorerView } from "./types";

const LONGEST_TITLE = 40;
const LEFT_OUT = "This page holds no weights of this layer, so its mask is not shown.";

export function layerPanel(view: ExplorerView): Panel {
  const [picture, bars] = [mask(view), histogram(view)];
  const name = h("bdi");
  const kept = h("output", {
    "aria-label": "Weights kept in this layer",
    "aria-live": "off",
  });
  const keptBox = isolated("sw-muted sw-kept", kept);
  const reason = h("p");
  const help = "Add this layer to the recipe's include list, or take it off the exclude list.";
  const include = button("Prune it too", help, () => pruneToo(view, view.get("layer")));
  let takeOut = () => {};
  const leave = button("Leave dense", "Take this layer off the recipe's include list.", () => takeOut(), "sw-small");
  const dense = h("div", { class: "sw-dense sw-muted" }, reason, include);
  needsKernel(include, leave);
  const pictures = h("div", { class: "sw-live" }, picture.element, bars.element);
  const title = h(
    "div",
    { class: "sw-line sw-layer-title" },
    h("b", { class: "sw-clipped sw-name" }, name),
    leave,
    keptBox,
  );
  const element = h("div", { class: "sw-layer-panel" }, title, pictures, dense);
  return {
    element,
    paint(figures) {
      const { table, counts } = figures;
      const [chosen, layer] = [view.get("layer"), view.get("_layer")];
      const chosenRow = table.rows.get(chosen);
      const why = chosenRow === undefined ? table.dense.find((each) => each.name === chosen)?.reason : undefined;
      setText(name, chosen.length > LONGEST_TITLE ? shortenerOf(table)(chosen) : chosen);
      const members = table.structure?.members[chosenRow ?? -1];
      setAttributes(name, { title: members ? `${chosen}, coupled with ${members.join(", ")}` : chosen });
      const options = view.get("_options");
      show(leave, options.include.includes(chosen));
      takeOut = () => leaveDense(view, table, chosen, { exclude: false });
      const group =
        chosenRow === undefined
          ? table.layers.find((_, row) => table.structure?.members[row].includes(chosen))
          : undefined;
      const isLeftOut = view.isPage && !layer && chosenRow !== undefined;
      show(dense, why !== undefined || group !== undefined || isLeftOut);
      show(pictures, dense.hidden === true);
      const fate = group ? `is in the group of ${group.name}` : `stays dense: ${why}`;
      setText(reason, isLeftOut ? LEFT_OUT : `This layer ${fate}.`);
      const canJoin = !table.structure || why?.includes("config") === true;
      show(
        include,
        why === "excluded" ? options.exclude.includes(chosen) : canJoin && !options.include.includes(chosen),
      );
      const [size, unit] = [
        unitsOf(table, chosenRow ?? 0) * unitSize(table, chosenRow ?? 0),
        unitSize(table, chosenRow ?? 0) / perUnit(table, chosenRow ?? 0),
      ];
      const what = table.structure ? `${table.structure.units[chosenRow ?? 0]}s` : "kept";
      const about = table.isEstimate ? "≈ " : "";
      const keptText = (weights: number) => `${about}${count(weights / unit)} of ${count(size / unit)} ${what}`;
      setText(kept, chosenRow === undefined ? "" : keptText(size - counts[chosenRow]));
      // Room for its longest text, so that a drag does not lay the title out again.
      keptBox.style.width = `${0.9 * keptText(size).length}ch`;

      // Until the kernel has answered, the last layer stays on screen and looks out of date.
      const row = layer?.table === table.id ? table.rows.get(layer.name) : undefined;
      element.classList.toggle("sw-outdated", !view.isPage && (row === undefined || row !== chosenRow));
      if (!layer || row === undefined) return;
      picture.paint(layer, counts[row], about);
      bars.paint(layer, row, figures);
    },
  };
}
