// Sending files to the kernel in chunks. sparsewidgets/widgets/common/uploads.py is the other end.

import { button } from "./controls";
import { h, setText, show } from "./dom";
import type { View } from "./view";

// Some hosts close the connection on a message of 1 MB.
const CHUNK_BYTES = 512 * 1024;
const MAX_IN_FLIGHT = 4;

interface Upload {
  /** Settles when the kernel has all of it, has refused it, or it was cancelled. */
  finished: Promise<void>;
  cancel(): void;
}

function upload(
  view: View,
  files: File[],
  { channel = "", extra }: Picking,
  progressed: (sent: number, total: number) => void,
): Upload {
  const id = Math.random().toString(36).slice(2);
  const total = files.reduce((sum, file) => sum + file.size, 0);
  const inFlight: number[] = [];
  let [received, stopped] = [0, false];
  let wake = () => {};

  const heard = (message: { type?: string; id?: string; accepted?: boolean }) => {
    if (message.type !== "received" || message.id !== id) return;
    stopped ||= !message.accepted;
    received += inFlight.shift() ?? 0;
    if (!stopped) progressed(received, total);
    wake();
  };
  async function drainTo(most: number): Promise<void> {
    while (inFlight.length > most && !stopped) {
      await new Promise<void>((resolve) => {
        wake = resolve;
      });
    }
  }
  function cancel(): void {
    if (!stopped) view.send(`${channel}cancel-upload`);
    stopped = true;
    wake();
  }

  async function sendAll(): Promise<void> {
    inFlight.push(0);
    view.request(`${channel}upload`, { ...extra?.(), id, files: files.map(({ name, size }) => ({ name, size })) });
    await drainTo(0);
    for (const file of files) {
      for (let offset = 0; offset < file.size && !stopped; offset += CHUNK_BYTES) {
        const chunk = await file.slice(offset, offset + CHUNK_BYTES).arrayBuffer();
        if (stopped) return;
        inFlight.push(chunk.byteLength);
        view.send(`${channel}chunk`, { id, name: file.name, offset }, [chunk]);
        await drainTo(MAX_IN_FLIGHT - 1);
      }
    }
    await drainTo(0);
  }

  view.model.on("msg:custom", heard);
  progressed(0, total);
  const finished = sendAll()
    .catch(() => {
      cancel();
      view.complain("The browser could not read the file. It may have changed or moved: choose it again.");
    })
    .finally(() => {
      stopped = true;
      view.model.off("msg:custom", heard);
    });
  return { finished, cancel };
}

interface Picking {
  /** The button's label and tooltip. */
  label: string;
  help: string;
  /** The accessible name of the file input. */
  name: string;
  multiple?: boolean;
  /** Begins the names of the messages, in a widget with several uploaders. */
  channel?: string;
  /** More for the kernel to know about the files. */
  extra?(): object;
  started?(files: File[]): void;
}

/** A button that picks files and sends them, with a line for the progress. A new upload replaces a running one. */
export function uploader(view: View, picking: Picking) {
  const { label, help, name, multiple, started } = picking;
  const picker = h("input", { type: "file", hidden: "", "aria-label": name, ...(multiple ? { multiple: "" } : {}) });
  const choose = button(label, help, () => picker.click());
  const bar = h("progress", { "aria-label": "Upload" });
  const amount = h("span", { class: "sw-muted sw-clipped" });
  let running: Upload | null = null;
  const stop = () => running?.cancel();
  const cancel = button("Cancel upload", "Stop sending, and keep what is shown.", stop);
  const status = h("div", { class: "sw-progress", hidden: "" }, amount, bar, cancel);

  async function send(files: File[]): Promise<void> {
    stop();
    view.dismiss();
    started?.(files);
    const mine = upload(view, files, picking, (sent, total) => {
      bar.value = total ? sent / total : 0;
      setText(amount, `${(sent / 1e6).toFixed(0)} of ${(total / 1e6).toFixed(0)} MB`);
    });
    running = mine;
    show(status, true);
    await mine.finished;
    if (running !== mine) return;
    if (status.matches(":focus-within")) choose.focus();
    show(status, false);
  }
  picker.addEventListener("change", () => {
    const files = [...(picker.files ?? [])];
    picker.value = "";
    if (files.length) send(files);
  });
  view.onClose(stop);
  return { elements: [choose, picker, status], send, stop };
}
