// The lines that go to and from the worker. The worker starts Node with these pipes moved away from
// stdin and stdout, so that nothing that the flow or its commands read or print meets them.

import { readSync, writeSync } from "node:fs";
import { Socket } from "node:net";
import { createInterface } from "node:readline";

/** @import {Value} from "./types.d.mts" */

const REQUESTS = 3;
const RESPONSES = 4;
const END_OF_LOG = "\0acpq: end of log\0";
const PAUSE = new Int32Array(new SharedArrayBuffer(4));
// The flow may replace the streams' methods.
const logs = [process.stdout, process.stderr].map((stream) => ({
  stream,
  write: stream.write.bind(stream),
}));

/** The event loop goes on between requests, for the sake of the flow's timers and servers. */
export const requests = () =>
  createInterface({ input: new Socket({ fd: REQUESTS, writable: false }), crlfDelay: Infinity });

/** @param {string} line */
export const send = (line) => writeAll(RESPONSES, `${line}\n`);

/** Tells the worker that it has all that the flow printed. */
export async function endLog() {
  for (const { stream, write } of logs) {
    if (stream.writableLength) await new Promise((done) => write("", done));
  }
  writeAll(2, END_OF_LOG);
}

/**
 * The JSON text of a value. This blocks, since the flow reads values as plain properties.
 * @param {Value} value
 */
export function textOf(value) {
  if (typeof value === "string") return value;
  send(JSON.stringify({ type: "FetchBlob", blob: value }));
  const line = Buffer.alloc(value.size + 1);
  for (let filled = 0; filled < line.length; ) {
    const read = whenReady(() => readSync(REQUESTS, line, filled, line.length - filled, null));
    if (read === 0) process.exit(0);
    filled += read;
  }
  return line.toString("utf8", 0, value.size);
}

/**
 * JSON as the worker can read it, which rules out halves of surrogate pairs.
 * @param {unknown} value
 */
export const toJson = (value) =>
  (JSON.stringify(value) ?? "null").replace(/\\(?:\\|ud[89a-f]..)/g, (found) =>
    found.length === 2 ? found : "\ufffd",
  );

/**
 * @param {number} descriptor
 * @param {string} text
 */
function writeAll(descriptor, text) {
  const bytes = Buffer.from(text);
  for (let sent = 0; sent < bytes.length; ) {
    sent += whenReady(() => writeSync(descriptor, bytes, sent));
  }
}

/** @param {() => number} transfer */
function whenReady(transfer) {
  for (;;) {
    try {
      return transfer();
    } catch (error) {
      if (Object(error).code !== "EAGAIN") throw error;
      Atomics.wait(PAUSE, 0, 0, 0.2);
    }
  }
}
