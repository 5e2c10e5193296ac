import type { Palette } from "../shared/theme";

/** The colour and opacity behind values that are lost, subnormal, normal and too large. */
export function zoneFills(palette: Palette): [string, number][] {
  return [
    [palette.pruned, 0.3],
    ["#eab308", 0.11],
    [palette.background, 0],
    [palette.trouble, 0.08],
  ];
}
