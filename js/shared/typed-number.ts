// What a person means by the text in a number box.

const PLAIN = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const GROUPED = /^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/;
const POWER = /^(\d+) ?(?:\^|\*\*) ?(-?\d+)$/;

/** The number, or a sentence that says why the text is none. `label` is the name of the box. */
export function typedNumber(label: string, typed: string): number | string {
  const text = typed.trim().replaceAll("−", "-");
  const [ungrouped, pointed] = [text.replaceAll(",", ""), text.replace(",", ".")];
  if (GROUPED.test(text) && PLAIN.test(pointed)) {
    return `${label}: ${text} could mean ${Number(ungrouped)} or ${Number(pointed)}. Type one of those.`;
  }
  const power = POWER.exec(text);
  let value = Number.NaN;
  if (power) value = power[1] === "10" ? Number(`1e${power[2]}`) : Number(power[1]) ** Number(power[2]);
  else if (GROUPED.test(text)) value = Number(ungrouped);
  else if (PLAIN.test(pointed)) value = Number(pointed);
  return Number.isFinite(value) ? value : `${label} must be a number, such as 1.5, 1e-3 or 2^10.`;
}
