// Reads parts of one log file through the RM.

import { Refused, call, noAnswer } from "./api.js";
import { count } from "./format.js";

export const PAGE = 128 * 1024;
const LONGEST_LINE = 4096; // A page ends with a whole line, unless that would take more bytes than this.

export class LogFile {
  constructor(container, name) {
    Object.assign(this, { container, name });
  }

  // Resolves to the bytes from an offset on, after a short wait if there are none yet, and whether they are the last.
  async chunk(offset, most) {
    const path = `containers/${encodeURIComponent(this.container)}/log`;
    const response = await call(path, { name: this.name, offset, most });
    const bytes = new Uint8Array(await response.arrayBuffer().catch(noAnswer));
    return { bytes, isLast: response.headers.get("X-Log-Complete") === "true" };
  }

  // Resolves to a Blob of exactly these bytes, or is rejected. A browser keeps large Blobs on its disk.
  async range(start, end, onProgress = () => {}) {
    const parts = [];
    for (let offset = start; offset < end; onProgress(offset)) {
      const { bytes } = await this.chunk(offset, end - offset);
      if (!bytes.length) throw new Refused(404, `Its node has only ${count(offset)} bytes of ${this.name}.`);
      parts.push(new Blob([bytes]));
      offset += bytes.length;
    }
    return new Blob(parts);
  }

  // Resolves to the bytes between two offsets in a file of some size. Both are moved on to the start of a line, in
  // the same way, so that pages that meet neither lose nor repeat anything.
  async page(start, end, size) {
    const first = Math.max(0, start - 1);
    const blob = await this.range(first, Math.min(size, end + LONGEST_LINE));
    const bytes = new Uint8Array(await blob.arrayBuffer());
    const to = end < size ? lineStart(bytes, end - first) : bytes.length;
    return bytes.subarray(start && lineStart(bytes, start - first), to);
  }
}

// Returns the first index from `at` on that begins a line, or if none is near, a character.
function lineStart(bytes, at) {
  const newline = bytes.subarray(at - 1, at + LONGEST_LINE).indexOf(0x0a);
  if (newline >= 0) return at + newline;
  const character = bytes.subarray(at, at + 4).findIndex((byte) => byte >> 6 !== 0b10);
  return at + Math.max(0, character);
}
