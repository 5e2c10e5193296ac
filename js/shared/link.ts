// A view's line to the kernel: whether it has answered, whether it is still there, and fetching what the host dropped.
// sparsewidgets/widgets/common/delivery.py is the other end.
//
// Some hosts, such as Colab, drop what a background thread sends. A new view has such a thread send a probe. If that
// does not come, or a numbered update is ever missed, the view polls. A poll waits for the answer to the last one, so
// none pile up behind a running cell.

const PROBE_MILLISECONDS = 1200;
const [QUICKEST_POLL, SLOWEST_POLL] = [200, 2000];

export interface Message {
  type?: string;
  request?: string;
  number?: number;
}

export class Link {
  private readonly view = Math.random().toString(36).slice(2);
  private readonly unanswered = new Map<string, () => void>();
  private requests = 0;
  private probed = false;
  private missedOne = false;
  private polling = false;
  private closed = false;
  /** No update up to this number was missed. Before a view was there, any may have been. */
  private complete = 0;
  private pause = QUICKEST_POLL;
  private timer = 0;

  /** `latest` is the number of the last update that came. `mayPoll` is false while a message would cost a frame. */
  constructor(
    private readonly send: (message: object) => void,
    private latest: number | undefined,
    private readonly mayPoll: () => boolean,
  ) {}

  /** Settles when the kernel has handled it, which for slow work means that it has begun. */
  request(message: object): Promise<void> {
    const request = `${this.view} ${++this.requests}`;
    return new Promise((resolve) => {
      this.unanswered.set(request, resolve);
      this.send({ ...message, request });
    });
  }

  async open(): Promise<void> {
    this.closed = false;
    await this.request({ type: "shown", view: this.view });
    this.pollIn(PROBE_MILLISECONDS);
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
    this.send({ type: "hidden", view: this.view });
  }

  heard({ type, request = "", number = 0 }: Message): void {
    if (type === "probe") this.probed = true;
    if (type === "caught-up" && this.polling) this.complete = Math.max(this.complete, number);
    if (type !== "answer") return;
    this.unanswered.get(request)?.();
    this.unanswered.delete(request);
  }

  updated(number: number): void {
    if (this.latest !== undefined && number > this.latest + 1) this.missedOne = true;
    if (number === this.complete + 1) this.complete = number;
    this.latest = number;
    this.expectNews();
  }

  /** Something has happened that may have started background work. */
  expectNews(): void {
    const slowed = this.pause > QUICKEST_POLL;
    this.pause = QUICKEST_POLL;
    if (slowed || (this.missedOne && !this.timer)) this.pollIn(QUICKEST_POLL);
  }

  private pollIn(milliseconds: number): void {
    clearTimeout(this.timer);
    this.timer = this.closed || this.polling ? 0 : setTimeout(() => this.poll(), milliseconds);
  }

  private async poll(): Promise<void> {
    this.timer = 0;
    if (this.probed && !this.missedOne) return;
    if (this.mayPoll()) {
      [this.polling, this.pause] = [true, Math.min(1.5 * this.pause, SLOWEST_POLL)];
      await this.request({ type: "poll", since: this.complete });
      this.polling = false;
    }
    this.pollIn(this.pause);
  }
}
