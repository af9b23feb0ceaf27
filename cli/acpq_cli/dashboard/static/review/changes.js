// The changes that wait for a decision, kept up to date.

/** @import { Change, Shown } from "./types.js" */

import { get } from "../server.js";
import { redraw } from "../state.js";

const FINAL = ["completed", "failed", "timed_out", "cancelled"];

/** @param {Change} change */
export const hasEnded = (change) => FINAL.includes(change.status);

/** @type {(change: Change) => Shown} */
export const shownOf = ({ runId, id, revision }) => ({ run: runId, id, revision });

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} runId */
export const reviewLink = (runId) => `#/review?run=${encodeURIComponent(runId)}`;

export class ChangeList {
  /** @type {Change[] | null} */
  changes = null;
  /** @type {string | null} */
  problem = null;
  #query;
  #readAt = -Infinity;
  #reads = 0;

  /** @param {string | null} run If given, its changes are listed, decided or not. */
  constructor(run) {
    this.#query = run ? { run } : {};
  }

  /**
   * Call this at each drawing.
   * @param {number} ms
   */
  keepFresh(ms) {
    if (performance.now() - this.#readAt > ms) this.read();
    return this.changes;
  }

  async read() {
    const number = ++this.#reads;
    this.#readAt = Infinity;
    /** @type {{change: Change, fileCount: number}[] | string} */
    const answer = await get("changes", this.#query).catch(messageOf);
    if (number !== this.#reads) return; // A later read has newer facts.
    this.#readAt = performance.now();
    this.problem = typeof answer === "string" ? answer : null;
    if (typeof answer !== "string") {
      this.changes = answer.map(({ change, fileCount }) => ({ ...change, fileCount }));
    }
    redraw();
  }
}

export const undecided = new ChangeList(null);
