// The run so far, in the shapes that acpx gives to callbacks. A value is read when it is first used.

import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { textOf } from "./pipes.mjs";

/** @import {EarlierStep, FlowDefinition, Value, Variable} from "./types.d.mts" */

/** The input, or an output. As in acpx, steps share the one object and may change it. */
class SharedValue {
  /** @type {{value: unknown} | undefined} */
  live;
  wasUsed = false;
  /** Whether the stored JSON no longer gives the value, which must then be saved as state. */
  differs = false;

  /**
   * @param {string} name
   * @param {Value} stored
   */
  constructor(name, stored) {
    this.name = name;
    this.stored = stored;
  }

  read() {
    this.stored = textOf(this.stored);
    this.live ??= { value: JSON.parse(this.stored) };
    this.wasUsed = true;
    return this.live.value;
  }

  /** @param {unknown} value */
  write(value) {
    this.live = { value };
    this.differs = true;
  }

  compare() {
    if (this.wasUsed && !this.differs) {
      this.differs = !isDeepStrictEqual(this.live?.value, JSON.parse(textOf(this.stored)));
    }
    this.wasUsed = false;
  }

  /** @param {Value} stored */
  isStoredAs(stored) {
    if (typeof stored === "string") return stored === this.stored;
    return createHash("sha256").update(textOf(this.stored)).digest("hex").startsWith(stored.digest);
  }
}

export class RunHistory {
  /** @type {Record<string, unknown>} */
  outputs = {};
  /** @type {Record<string, unknown>} */
  results = {};
  /** @type {{startedAt: string}[]} */
  steps = [];
  /** @type {Record<string, unknown>} */
  services = {};
  /** @type {Record<string, unknown>} */
  #state = {};
  /** The keys of `state` that are not the flow's own. @type {string[]} */
  #usualKeys = [];
  /** @type {Map<string, number>} */
  #visits = new Map();
  /** @type {Map<string, SharedValue>} */
  #latest = new Map();
  /** @type {SharedValue | undefined} */
  #returned;

  /**
   * @param {FlowDefinition} flow
   * @param {Value} input
   * @param {string} directory
   */
  constructor(flow, input, directory) {
    this.flow = flow;
    this.input = new SharedValue("the input", input);
    this.directory = directory;
  }

  /** @param {string} node */
  nextAttemptId(node) {
    return `${node}#${(this.#visits.get(node) ?? 0) + 1}`;
  }

  /**
   * The one `state` object of the run, brought up to date.
   * @param {Record<string, unknown>} fields
   */
  stateWith(fields) {
    this.#usualKeys = [...Object.keys(fields), "input"];
    return Object.assign(this.#state, fields);
  }

  /**
   * What steps have added to the objects of their context.
   * @returns {Variable[]}
   */
  get additions() {
    return [
      { name: "context.services", read: () => this.services },
      addedTo("context.state", this.#state, (key) => this.#usualKeys.includes(key)),
      addedTo("context.outputs", this.outputs, (key) => this.#latest.has(key)),
    ];
  }

  /** @param {EarlierStep[]} steps */
  extend(steps) {
    for (const step of steps) this.#add(step);
    this.#returned = undefined;
  }

  /**
   * Keeps the object that a node gave, for later steps to use if the step is recorded.
   * @param {string} node
   * @param {unknown} value
   * @param {string} text
   */
  noteOutput(node, value, text) {
    this.#returned = new SharedValue(`the output of ${this.nextAttemptId(node)}`, text);
    Object.assign(this.#returned, { live: { value }, wasUsed: true });
  }

  /** @returns {Variable[]} */
  get values() {
    return this.#shared;
  }

  /** @returns {Variable[]} */
  changedValues() {
    for (const shared of this.#shared) shared.compare();
    return this.#shared.filter((shared) => shared.differs);
  }

  get #shared() {
    return [this.input, ...this.#latest.values(), ...(this.#returned ? [this.#returned] : [])];
  }

  /** @param {EarlierStep} step */
  #add(step) {
    const { node, output, prompt, reply } = step;
    const attemptId = this.nextAttemptId(node);
    this.#visits.set(node, (this.#visits.get(node) ?? 0) + 1);
    const [started, ended] = [Math.round(step.started * 1000), Math.round(step.ended * 1000)];
    const common = {
      attemptId,
      nodeId: node,
      nodeType: this.flow.nodes[node]?.nodeType,
      outcome: step.outcome,
      startedAt: new Date(started).toISOString(),
      finishedAt: new Date(ended).toISOString(),
      error: step.error ?? undefined,
    };
    const result = { ...common, durationMs: ended - started, output: undefined };
    if (output !== null) {
      const name = `the output of ${attemptId}`;
      const own = this.#returned?.name === name && this.#returned.isStoredAs(output);
      const shared = (own && this.#returned) || new SharedValue(name, output);
      this.#latest.set(node, shared);
      expose(this.outputs, node, shared);
      expose(result, "output", shared);
    }
    Object.defineProperty(this.results, node, { value: result, ...REPLACEABLE });
    const agent = step.agent && { agentName: step.agent, cwd: this.directory };
    const record = { ...common, session: null, agent };
    lazily(record, "output", () => (output === null ? undefined : JSON.parse(textOf(output))));
    lazily(record, "promptText", () => prompt && promptText(JSON.parse(textOf(prompt))));
    lazily(record, "rawText", () => reply && JSON.parse(textOf(reply)).trim());
    this.steps.push(record);
  }
}

const REPLACEABLE = { enumerable: true, configurable: true };

/**
 * @param {string} name
 * @param {Record<string, unknown>} owner
 * @param {(key: string) => boolean} isUsual
 * @returns {Variable}
 */
function addedTo(name, owner, isUsual) {
  const added = () => Object.keys(owner).filter((key) => !isUsual(key));
  return {
    name,
    read: () => Object.fromEntries(added().map((key) => [key, owner[key]])),
    write: (fields) => {
      for (const key of added()) delete owner[key];
      Object.assign(owner, fields);
    },
  };
}

/**
 * @param {object} owner
 * @param {string} key
 * @param {SharedValue} shared
 */
export function expose(owner, key, shared) {
  const get = () => shared.read();
  Object.defineProperty(owner, key, { get, set: (value) => shared.write(value), ...REPLACEABLE });
}

/**
 * @param {object} owner
 * @param {string} key
 * @param {() => unknown} read
 */
function lazily(owner, key, read) {
  const get = () => {
    const value = read();
    Object.defineProperty(owner, key, { value });
    return value;
  };
  Object.defineProperty(owner, key, { get, ...REPLACEABLE });
}

/** @param {{type: string, text?: string}[]} blocks */
const promptText = (blocks) => blocks.map((block) => block.text ?? `[${block.type}]`).join("\n\n");
