// The parts of a page, as sparsewidgets/widgets/common/page.py packs them.

import { inflate } from "../shared/binary";

export async function unpack<Part>(text: string): Promise<Part> {
  const letters = atob(text);
  const packed = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) packed[at] = letters.charCodeAt(at);
  const bytes = await inflate(new DataView(packed.buffer));
  const end = 4 + new DataView(bytes.buffer).getUint32(0, true);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(4, end)), (_, value) =>
    Array.isArray(value?.$buffer) ? new DataView(bytes.buffer, end + value.$buffer[0], value.$buffer[1]) : value,
  );
}
