// Saving what a flow keeps in its module, and putting it back in a module that was loaded again.

import { createHash, randomUUID } from "node:crypto";
import { Decoder, describeEnvironment, Encoder, LoadedObjects } from "./encoding.mjs";
import { addedGlobals, FlowVariables, globalVariable, processVariables } from "./variables.mjs";

/** @import {Encoded, LoadedFlow, SavedState, SavedVariable, Variable} from "./types.d.mts" */
/** @import {Findings} from "./encoding.mjs" */

const MOST_BYTES = 16 << 20;
const MOST_UNCHANGED_BYTES = 64 << 10;

/** @param {string} text */
const digestOf = (text) => createHash("sha256").update(text).digest("base64url").slice(0, 16);

/**
 * Whether the value is a plain function, or only points at what is kept elsewhere.
 * @param {Encoded} value
 */
function isCode(value) {
  if (value === null || typeof value !== "object") return false;
  return value.is === "same" || (value.is === "function" && !value.fields?.length);
}

export class ModuleState {
  /** Two hosts whose state cannot be saved must never seem to have the same. */
  #host = randomUUID();
  #environment = describeEnvironment();
  /** @type {Variable[]} */
  #variables = [];
  /**
   * Each variable as it was loaded. One that a step has changed is taken out.
   * @type {Map<string, {text: string, saved: SavedVariable | null}>}
   */
  #unchanged = new Map();
  /** @type {Map<Variable, unknown>} */
  #unassignable = new Map();
  /** The variables whose content cannot be seen, or must not be stored. @type {string[]} */
  opaque = [];
  /** The names of the host's own variables, which are the same after each load. */
  #startEmpty;
  #objects;
  #code;
  #directory;

  /**
   * @param {LoadedFlow} loaded
   * @param {Variable[]} ofContext
   * @param {string} directory
   */
  constructor(loaded, ofContext, directory) {
    const finder = new FlowVariables(loaded);
    this.#objects = new LoadedObjects((subject) => finder.isOwn(subject), loaded.outside);
    this.#code = digestOf(loaded.code);
    this.#directory = directory;
    const variables = this.#variables;
    const ofHost = [...processVariables(directory), ...ofContext];
    this.#startEmpty = new Set(ofHost.map(({ name }) => name));
    variables.push(...finder.topLevel, ...addedGlobals(), ...ofHost);
    variables.push({ name: "the flow", read: () => loaded.flow });
    const encoder = this.#encoder();
    // Encoding a variable finds functions, whose captured variables join the list.
    for (const variable of variables) {
      const value = variable.read();
      encoder.variable(variable.name, value);
      if (!variable.write) this.#unassignable.set(variable, value);
      for (const [subject, path] of this.#objects.unexplored.splice(0)) {
        for (const hidden of finder.hiddenIn(subject, path)) {
          while (variables.some(({ name }) => name === hidden.name)) hidden.name += "'";
          variables.push(hidden);
        }
      }
    }
    this.#objects.isLoading = false;
    this.#noteUnchanged(() => true);
  }

  /**
   * @param {Variable[]} values The input and the outputs that differ from their stored JSON.
   * @returns {{text: string, isLost: boolean}}
   */
  save(values) {
    /** @type {SavedState} */
    const state = { code: this.#code, variables: {} };
    const encoder = this.#encoder();
    const globals = addedGlobals().filter(({ name }) => !this.#variable(name));
    this.#variables.push(...globals);
    const texts = [];
    for (const variable of [...this.#variables, ...values]) {
      const { name } = variable;
      try {
        const current = variable.read();
        const { value, found } = encoder.variable(name, current);
        const text = JSON.stringify(value);
        const before = this.#unchanged.get(name);
        texts.push(text);
        if (before?.text === text && !found.hasIterator) {
          if (before.saved) state.variables[name] = before.saved;
          continue;
        }
        this.#unchanged.delete(name);
        state.variables[name] = { value, changed: true };
        const obstacle = this.#obstacle(variable, current, found);
        if (obstacle) state.lost ??= `${name} ${obstacle}`;
      } catch (error) {
        state.lost ??= `${name} could not be read (${error})`;
      }
    }
    const text = state.lost ? "" : JSON.stringify(state);
    if (text && Buffer.byteLength(text) <= MOST_BYTES) return { text, isLost: false };
    const lost = state.lost ?? "its variables hold more than 16 MiB";
    const version = digestOf(this.#host + texts.join());
    return { text: JSON.stringify({ lost, version }), isLost: true };
  }

  /**
   * Throws if the module cannot be made as it was.
   * @param {SavedState} state
   * @param {Variable[]} values The input and the latest outputs.
   */
  restore(state, values) {
    if (state.lost) throw new Error(state.lost);
    // Corrected code keeps its own constants, and gets only what steps have changed.
    const isSameCode = state.code === this.#code;
    const entries = Object.entries(state.variables).filter(
      ([, { changed, cwd = this.#directory }]) =>
        changed || (isSameCode && cwd === this.#directory),
    );
    const decoder = new Decoder(this.#objects);
    for (const [name, { value, changed }] of entries) {
      if (value === undefined) continue;
      if (name.startsWith("globalThis.") && !this.#variable(name)) {
        this.#variables.push(globalVariable(name.slice("globalThis.".length)));
      }
      const variable = this.#variable(name) ?? values.find((each) => each.name === name);
      try {
        const decoded = decoder.decode(value);
        if (!variable && !name.startsWith("the output of")) throw new Error("is no longer there");
        if (variable && !Object.is(variable.read(), decoded)) {
          if (!variable.write) throw new Error("came out different when the module was loaded");
          variable.write(decoded);
        }
      } catch (error) {
        throw new Error(`${name} ${Object(error).message}`);
      }
      if (changed) this.#unchanged.delete(name);
    }
    this.#noteUnchanged((name) => this.#unchanged.has(name));
    for (const [name, { digest }] of entries) {
      if (digest && digest !== digestOf(this.#unchanged.get(name)?.text ?? "")) {
        throw new Error(`${name} came out different when the module was loaded`);
      }
    }
  }

  /**
   * @param {Variable} variable
   * @param {unknown} current
   * @param {Findings} found
   */
  #obstacle(variable, current, found) {
    if (!variable.write && !Object.is(current, this.#unassignable.get(variable))) {
      return "is private to a closure or a class, and was assigned";
    }
    return found.obstacle || (found.hasSecret ? "seems to hold a credential" : "");
  }

  /** @param {(name: string) => boolean} isUnchanged */
  #noteUnchanged(isUnchanged) {
    const encoder = this.#encoder();
    this.opaque = [];
    for (const { name, read } of this.#variables) {
      const { value, found } = encoder.variable(name, read());
      if (found.hasOpaque || (found.hasSecret && !found.hasEnvironment)) this.opaque.push(name);
      if (!isUnchanged(name)) continue;
      const text = JSON.stringify(value);
      const isSmall = !found.isBulky && text.length <= MOST_UNCHANGED_BYTES;
      /** @type {SavedVariable} */
      const saved = isSmall ? { value } : { digest: digestOf(text) };
      if (text.includes(JSON.stringify(this.#directory).slice(1, -1))) saved.cwd = this.#directory;
      // A value from the environment belongs to the worker, and is read there again.
      const isLeftOut =
        found.hasSecret || found.hasEnvironment || this.#startEmpty.has(name) || isCode(value);
      this.#unchanged.set(name, { text, saved: isLeftOut ? null : saved });
    }
  }

  /** @param {string} name */
  #variable(name) {
    return this.#variables.find((variable) => variable.name === name);
  }

  #encoder() {
    return new Encoder(this.#objects, this.#environment);
  }
}
