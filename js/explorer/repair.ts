// The Repair button, and what a repair found at the point on screen.

import { actionButton, tick } from "../shared/controls";
import { setAttributes, show } from "../shared/dom";
import type { Figures } from "./figures";
import { isNarrowing } from "./patterns";
import { changeOptions, type ExplorerView, type Repaired } from "./types";

const HELP = "Refit the kept weights at this sparsity, so that they make up for the pruned ones. The masks stay.";

export function errorShare(error: number | null): string {
  return error === null ? "–" : error >= 9.995 ? ">999" : (error * 100).toFixed(error < 0.0995 ? 1 : 0);
}

export function layerErrors({ repaired }: Figures, name: string): Repaired["layers"][string] | null {
  return repaired && Object.hasOwn(repaired.layers, name) ? repaired.layers[name] : null;
}

/** Whether the layer list has the errors in place of the energy. That must not change under a drag. */
export function listsErrors(view: ExplorerView, { curve }: Figures): boolean {
  return (
    view.get("_options").repair &&
    Boolean(curve?.repairs.some((each) => Object.values(each.layers).some(([before]) => before !== null)))
  );
}

export function repairControls(view: ExplorerView) {
  const start = actionButton("Repair", HELP, () => {
    changeOptions(view, { repair: true });
    view.click("repair", {}, { once: true });
  });
  const help = "The kept weights are refitted wherever the slider rests, and for Export, Find and the plan.";
  const { box, element: use } = tick("Use repair", help);
  box.addEventListener("change", () => changeOptions(view, { repair: box.checked }));
  // It takes the button's place, so the second half of a double click lands on it.
  use.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  show(use, false);
  return {
    use,
    start,
    paint({ curve }: Figures) {
      if (view.dragging) return;
      const [{ hasData, examples }, { repair, pattern }] = [view.get("_model"), view.get("_options")];
      box.checked = repair;
      const isNarrowed = isNarrowing(pattern);
      show(use, isNarrowed ? hasData && pattern !== "depth" : repair || Boolean(curve?.repairs.length));
      show(start, !isNarrowed && !repair && (hasData || !examples.refusal));
      start.disabled = !hasData;
      setAttributes(start, { title: hasData ? HELP : "Add examples first: repair fits the kept weights on them." });
    },
  };
}
