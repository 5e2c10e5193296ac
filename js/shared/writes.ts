// Keeping trait writes in order with clicks and cells. sparsewidgets/widgets/common/delivery.py is the other end.
//
// While the kernel is busy, ipywidgets holds updates back, but messages and cells queue at once. So each write gets a
// number and is repeated in the next message, and the kernel applies whichever copy it gets first.

export interface WriteNumbers {
  view: string;
  traits: Record<string, number>;
}

export class WriteLog {
  private readonly view = Math.random().toString(36).slice(2);
  private count = 0;
  private numbers: Record<string, number> = {};
  private unrepeated: Record<string, unknown> = {};

  /** Returns the numbers to send with the update. They cover earlier writes too, since held updates are merged. */
  record(traits: object): WriteNumbers {
    this.numbers = { ...this.numbers };
    for (const name of Object.keys(traits)) this.numbers[name] = ++this.count;
    Object.assign(this.unrepeated, traits);
    return { view: this.view, traits: this.numbers };
  }

  get hasUnrepeated(): boolean {
    return Object.keys(this.unrepeated).length > 0;
  }

  /** For the next message: the writes that no message has carried yet. */
  repeat(): { numbers: WriteNumbers; values: Record<string, unknown> } | null {
    if (!this.hasUnrepeated) return null;
    const values = this.unrepeated;
    this.unrepeated = {};
    return { numbers: { view: this.view, traits: this.numbers }, values };
  }
}
