// What each entry of the method's menus means.

import { maxSparsity } from "./patterns";

export const AS_IS = "as is";
export const PRECISIONS = [AS_IS, "fp16", "bf16", "fp8", "int8", "int4"];
export const HELP: Record<string, string> = {
  magnitude: "The smallest weights go first.",
  random: "Weights go by chance: the baseline that any method should beat.",
  gradient: "The weights whose removal changes the loss least, to first order, go first.",
  wanda: "A weight's size times the size of its input.",
  obs: "The weights that the others can best make up for go first. It is meant for Repair.",
  uniform: "Every layer loses the same share.",
  global: "The lowest scores go, whichever layer they are in.",
  erk: "Large layers lose more, by their shape alone.",
  lamp: "One ranking, in which each score counts relative to the larger ones of its layer.",
  measured: "The model is tried on the examples, and pruning goes where it hurts least.",
  unstructured: "Single weights go, anywhere.",
  "per-output": "Every output loses the same number of its weights.",
  "out-channels": "Whole outputs go, with their biases.",
  "in-channels": "Whole inputs go.",
  width: "Hidden channels are removed with all that is coupled to them, so the model is really smaller and faster.",
  heads: "Attention heads are removed, so the model is really smaller and faster.",
  structured: "Heads and channels are removed together, first those that give least for their multiplications.",
  depth: "Whole blocks are removed, first those that change their input least.",
  [AS_IS]: "The weights keep the number format that they came in.",
  fp16: "All floats get 16 bits, and reach to 65,504.",
  bf16: "All floats get 16 bits, with the range of float32 and less detail than fp16.",
  fp8: "The selected layers get 8-bit floats, and a scale for each output.",
  int8: "The selected layers get 8-bit integers, and a scale for each output.",
  int4: "The selected layers get 4-bit integers, and a scale for each small group of inputs. It gains much from Repair.",
  q4_0: "int4 on evenly spaced levels, with a scale for every 32 inputs.",
  iq4_nl: "int4 on levels that lie closer together near zero, with a scale for every 32 inputs.",
};

export function describe(value: string): string {
  if (maxSparsity(value) < 1)
    return `Of every ${value.split(":")[1]} neighbouring inputs, ${value.split(":")[0]} stay.`;
  return value.startsWith("block") ? "Whole rectangles of weights go." : (HELP[value.split(":")[0]] ?? "");
}
