// A share as a percentage that never rounds some to none or to all.

import { percent } from "./format";

export function shareText(share: number): string {
  const text = percent(share);
  if (text === "0.0%" && share > 0) return "<0.1%";
  return text === "100.0%" && share < 1 ? ">99.9%" : text;
}
