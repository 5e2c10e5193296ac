// Numbers as text. The format is fixed, so that it matches the Python side in every locale.

const grouped = new Intl.NumberFormat("en-US");
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 5 });

export function count(value: number): string {
  return grouped.format(value);
}

/** For a place with room for so many digits. A longer count is rounded, as in 70.554B. */
export function countIn(digits: number, value: number): string {
  return value < 10 ** digits ? count(value) : compact.format(value);
}

export function plural(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** A share in percentage points. An exact half goes to the even digit, as in Python: 57 of 80 is 71.2, not 71.3. */
export function points(share: number): string {
  const value = share * 100;
  return (Math.abs(value % 1) === 0.25 ? value - Math.sign(value) / 100 : value).toFixed(1);
}

export function percent(share: number): string {
  return `${points(share)}%`;
}

export function decimal(value: number, digits = 3): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "∞" : "−∞";
  const size = Math.abs(value);
  const extreme = size < 1e-4 || size >= 10 ** digits;
  const text = value === 0 ? "0" : extreme ? value.toExponential(digits - 1) : value.toPrecision(digits);
  return text.replaceAll("-", "−");
}

/** Moves the decimal point without arithmetic, which would turn 0.07 into 7.000000000000001. */
export function shifted(value: number, places: number): number {
  const [digits, exponent] = value.toExponential().split("e");
  return Number(`${digits}e${Number(exponent) + places}`);
}
