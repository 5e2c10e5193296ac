// What stands in for the kernel in a page: it holds the traits, and answers a write from what was stored.

export type Traits = Record<string, unknown>;
type Listener = (message?: object) => void;

export interface Answer {
  trait: string;
  value: string;
  outputs: Traits;
}

export class StoredModel {
  private readonly listeners = new Map<string, Set<Listener>>();

  constructor(
    private readonly traits: Traits,
    private readonly answers: Answer[],
  ) {
    for (const [name, value] of Object.entries(traits)) this.answer(name, value);
  }

  get(name: string): unknown {
    return this.traits[name] ?? null;
  }

  set(name: string, value: unknown): void {
    this.traits[name] = value;
    this.answer(name, value);
    this.tell("change");
  }

  on(event: string, listener: Listener): void {
    this.listeners.set(event, (this.listeners.get(event) ?? new Set()).add(listener));
  }

  off(event: string, listener: Listener): void {
    this.listeners.get(event)?.delete(listener);
  }

  save_changes(): void {}

  /** Every request is answered at once, and the probe says that there is nothing to poll for. */
  send({ request }: { request?: string }): void {
    this.tell("msg:custom", { type: "probe" });
    this.tell("msg:custom", { type: "answer", request });
  }

  /** For a value that the page has no answer to, those outputs are null. */
  private answer(name: string, value: unknown): void {
    const own = this.answers.filter((each) => each.trait === name);
    const found = own.find((each) => each.value === value);
    for (const output of Object.keys(own[0]?.outputs ?? {})) this.traits[output] = found?.outputs[output] ?? null;
  }

  private tell(event: string, message?: object): void {
    for (const listener of this.listeners.get(event) ?? []) listener(message);
  }
}
