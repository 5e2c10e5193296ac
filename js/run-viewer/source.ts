// What to show: the kernel's figures, or those that it has read ahead while it cannot hear Follow and Refresh.

import type { Ahead, Facts, Listing, RowsPayload, RunView, Shown } from "./types";

export function source(view: RunView) {
  // It stays on screen, even if Follow is unticked again, until the kernel draws anew.
  let taken: { ahead: Ahead; listing: Listing; base: RowsPayload[]; over: Facts } | null = null;

  function take(): void {
    const [ahead, over] = [view.get("_ahead"), view.get("_facts")];
    const listing = view.get("_ahead_listing") ?? view.get("_listing");
    const base = view.get("_ahead_base") ?? view.get("_base");
    if (ahead && over && listing && base) taken = { ahead, listing, base, over };
  }

  function chosen(trait: "runs" | "tags"): string[] {
    const [own, pair] = [view.get(trait), taken?.ahead[trait]];
    return pair?.[0].length === own.length && own.every((name, i) => name === pair[0][i]) ? pair[1] : own;
  }

  return {
    refresh(): void {
      take();
      view.dismiss();
      view.send("refresh");
    },
    follow(on: boolean): void {
      view.set({ follow: on });
      // A tick and an untick during one cell reach the kernel as no change.
      if (!on && taken) view.send("refresh");
    },
    shown(): Shown | null {
      const facts = view.get("_facts");
      if (taken?.over !== facts) taken = null;
      if (view.get("follow")) take();
      const [runs, tags] = [chosen("runs"), chosen("tags")];
      if (taken) {
        const { ahead, listing, base } = taken;
        return { runs, tags, facts: ahead.facts, listing, base, cards: ahead.cards };
      }
      const [listing, base, cards] = [view.get("_listing"), view.get("_base"), view.get("_cards")];
      return facts && listing && base && cards && { runs, tags, facts, listing, base, cards };
    },
  };
}

export type Source = ReturnType<typeof source>;
