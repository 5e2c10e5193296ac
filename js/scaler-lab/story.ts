// What the step did, and what the run so far amounts to.

import { h, isolated, setAttributes, setText, show } from "../shared/dom";
import { count, decimal } from "../shared/format";
import type { Panel } from "./types";
import { fill, size } from "./words";

export function sentence(): Panel {
  const [title, body] = [h("b"), h("span")];
  const element = isolated("sw-section sw-sentence sw-live", h("div", {}, title, " ", body));
  setAttributes(element, { role: "status", "aria-label": "This step" });
  return {
    element,
    paint(run, row) {
      const template = run.templates[run.columns.template[row]];
      setText(title, fill(template.title, run, row));
      setText(body, fill(template.body, run, row));
      setAttributes(element, { "data-tone": template.tone });
    },
  };
}

function finding(label: string, style = "") {
  const [kind, text] = [h("output", { class: "sw-kind", "aria-label": label, "aria-live": "off" }), h("span")];
  const name = h("span", { class: "sw-muted" }, label);
  return {
    parts: [name, h("div", { class: style }, kind, " ", text)],
    set(kindName: string, words: string) {
      setText(kind, kindName);
      setAttributes(kind, { "data-kind": kindName });
      setText(text, words);
    },
  };
}

function statistic(label: string, help: string) {
  const value = h("output", { "aria-label": label, "aria-live": "off" });
  const element = h("span", { title: help }, h("span", { class: "sw-muted" }, label), " ", value);
  return {
    element,
    set(text: string | null | undefined) {
      show(element, Boolean(text));
      setText(value, text ?? "");
    },
  };
}

export function verdict(): Panel {
  const [soFar, whole] = [finding("So far", "sw-so-far"), finding("Whole run")];
  const changes = statistic("Scale changes", "How often the scale has grown or been cut.");
  const norm = statistic("Mean gradient norm", "Over the applied steps: unscaled, and before clipping.");
  const loss = statistic("Loss", "The training loss of this step, unscaled.");
  const saved = statistic("Memory saved", "16-bit weights take 2 bytes less each than float32 ones.");
  const master = statistic("Master copy costs", "Training also keeps each weight in float32, at 4 bytes.");
  const figures = [changes, norm, loss, saved, master].map((each) => each.element);
  const line = isolated("sw-statistics", ...figures);
  return {
    element: h("div", { class: "sw-section sw-verdict sw-live" }, ...soFar.parts, ...whole.parts, line),
    paint({ columns, findings, verdict: end, memory, scaled, curves }, row) {
      const now = findings[columns.finding[row]];
      soFar.set(now.kind, `${now.text} ${now.advice}`);
      // What stands just above is not said again.
      whole.set(
        end.kind,
        end.text.startsWith(now.text) ? end.text.slice(now.text.length) : `${end.text} ${end.advice}`,
      );
      changes.set(scaled ? count(columns.changes[row]) : null);
      norm.set(columns.mean_norm && (Number.isNaN(columns.mean_norm[row]) ? "–" : decimal(columns.mean_norm[row])));
      loss.set(columns.loss && !curves.loss ? decimal(columns.loss[row]) : null);
      saved.set(memory?.saved == null ? null : size(memory.saved));
      master.set(memory?.master == null ? null : size(memory.master));
    },
  };
}
