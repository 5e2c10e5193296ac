// Other widgets on the same model, which open below the Explorer.

import { actionButton } from "../shared/controls";
import { setAttributes, show } from "../shared/dom";
import { embedder } from "../shared/embed";
import type { ExplorerView } from "./types";

export function companions(view: ExplorerView, host: HTMLElement): HTMLElement[] {
  const toggle = (name: string, label: string, help: string) =>
    actionButton(label, help, () =>
      view.click("companion", { name, pressed: name in (view.get("_companions") ?? {}) }),
    );
  const buttons = {
    inspector: toggle("inspector", "Layers", "Inspect this model's layers and histograms, below."),
    training: toggle("training", "Fine-tune", "Train a copy of this model with this recipe, below."),
  };
  const embed = embedder(view, host, "Make an sw.Inspector or an sw.TrainingLab in a cell.");
  view.onPaint(() => {
    const opened = view.get("_companions") ?? {};
    for (const [name, each] of Object.entries(buttons)) setAttributes(each, { "aria-pressed": String(name in opened) });
    show(buttons.training, Boolean(view.get("_model")?.hasData));
    embed(Object.values(opened));
  });
  return Object.values(buttons);
}
