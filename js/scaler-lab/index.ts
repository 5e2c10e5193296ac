import "../shared/base.css";
import "./scaler-lab.css";
import type { RenderProps } from "@anywidget/types";
import { codeLine } from "../shared/code-line";
import { h, show } from "../shared/dom";
import { View } from "../shared/view";
import { header } from "./header";
import { headline } from "./headline";
import { headroom } from "./headroom";
import { history } from "./history";
import { place } from "./run";
import { spectrum } from "./spectrum";
import { sentence, verdict } from "./story";
import { transport } from "./transport";
import type { Traits } from "./types";

function render({ model, el }: RenderProps): () => void {
  const view = new View<Traits>(model, el, "Loss scaler");
  const panels = [headline(), transport(view), sentence(), spectrum(view), history(view), verdict()];
  const code = codeLine();
  const run = h("div", {}, ...panels.map((panel) => panel.element));
  const waiting = h("div", { class: "sw-section sw-muted sw-waiting" }, "Waiting for the first watch.step(loss)…");
  view.root.append(...header(view), run, headroom(view, el), waiting, code.element);
  view.onPaint(() => {
    const [now, replayable] = [place(view), view.get("_controls")?.replayable];
    show(run, Boolean(now));
    show(waiting, !now && !view.get("_layers") && !view.get("_controls")?.unread);
    view.root.classList.toggle("sw-outdated", Boolean(view.get("_progress")));
    if (now) for (const panel of panels) panel.paint(now.run, now.row);
    show(code.element, Boolean(replayable));
    code.set(replayable?.code ?? "");
  });
  return view.close;
}

export default { render };
