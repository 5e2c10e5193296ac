// The figures after the step that is shown.

import { countUpTo, power } from "../shared/chart-data";
import { h, show } from "../shared/dom";
import { count, decimal, percent, plural } from "../shared/format";
import { tile } from "../shared/tiles";
import { drawn, latest } from "./curves";
import type { Panel } from "./types";
import { exponent, plainScale, shortScale } from "./words";

export function headline(): Panel {
  const scale = tile("Scale", "What the next step’s loss is multiplied by, to lift small gradients into range.");
  const applied = tile("Steps applied", "Steps that updated the weights. A step that overflows is skipped.");
  const overflows = tile("Overflows", "The skipped steps that the log reports.");
  const growth = tile("Next growth", "After this many more clean steps, the scaler tries a higher scale.");
  const lost = tile("Lost to zero", "Gradient values of this step that are too small for the format, even scaled.");
  const recent = tile("Recent overflows", "The share of recent steps that overflowed. Under 10% is stable.");
  const loss = tile("Latest loss", "The last training loss that was logged up to this step.");
  const norm = tile("Latest gradient norm", "The last gradient norm that was logged up to this step.");
  const tiles = [scale, applied, overflows, growth, lost, recent, loss, norm].map((each) => each.element);
  return {
    element: h("div", { class: "sw-section sw-tiles sw-live" }, ...tiles),
    paint({ columns, numbered, window, scaled, skips, curves }, row) {
      const [now, skipped, wait] = [columns.scale[row], columns.overflows[row], columns.next_growth?.[row]];
      const [short, octaves] = [shortScale(now), exponent(now)];
      scale.set(short, short !== plainScale(now) ? plainScale(now) : octaves === null ? "\u00a0" : power(2, octaves));
      applied.set(count(columns.applied[row]), `${count(skipped)} overflowed`);
      overflows.set(count(skipped), "the log has no step numbers");
      recent.set(percent(columns.rate[row]), `${columns.stable[row] ? "stable" : "not stable"}, last ${window} steps`);
      if (columns.collapsed[row] || now === 0) growth.set("never", "the scale has collapsed");
      else if (wait) growth.set(`${wait < 100 ? "in " : ""}${plural(wait, "step")}`, "if none overflows");
      else growth.set("never", "the scale is fixed");
      lost.set(percent(columns.lost?.[row] ?? 0), `${percent(columns.subnormal?.[row] ?? 0)} subnormal`);
      for (const [each, curve] of [
        [loss, curves.loss],
        [norm, curves.grad_norm],
      ] as const) {
        show(each.element, Boolean(curve?.x.length));
        if (!curve) continue;
        const step = columns.step[row];
        const [value, broken] = [latest(curve, step), countUpTo(drawn(curve).broken.x, step)];
        each.set(
          value === undefined ? "–" : decimal(value),
          `${count(broken)} of ${count(countUpTo(curve.x, step))} not finite`,
        );
      }
      show(scale.element, scaled);
      show(applied.element, skips && numbered);
      show(recent.element, skips && numbered);
      show(overflows.element, skips && !numbered);
      show(growth.element, wait !== undefined);
      show(lost.element, Boolean(columns.lost));
    },
  };
}
