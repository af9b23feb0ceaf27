// Finding the variables in which a flow can keep state. JavaScript cannot list the variables of a
// module or a closure, but V8's inspector can, from within the process and with no port.

import { Session } from "node:inspector";
import { relative, resolve } from "node:path";

/** @import {LoadedFlow, Variable} from "./types.d.mts" */

const NAME = /[\p{ID_Start}_$][\p{ID_Continue}$]*/gu;
const DECLARATION = /^(?:var|let|const|class|(?:async )?function\*?) ([\w$]+)/gm;
const IMPORT = /^import [^;]*;/gm;
// esbuild's names for what a module imports, and for a module that is loaded on first use.
const IMPORTED = /^(import_|\$acpq|require$)/;
const LOADER = /^(init|require)_/;
const GLOBALS_BEFORE_LOADING = new Set(Object.keys(globalThis));

export class FlowVariables {
  #session = new Session();
  /** The inspector and this code hand each other values through these properties. */
  #tray = { subject: /** @type {unknown} */ (null), found: /** @type {any} */ (null) };
  #trayId;
  #ownCode;
  /** @type {Set<unknown>} */
  #loaders = new Set();
  /** @type {Variable[]} */
  topLevel;

  /** @param {LoadedFlow} loaded */
  constructor({ code, sections, evaluate }) {
    this.#session.connect();
    Object.assign(globalThis, { $acpqTray: this.#tray });
    this.#trayId = this.#ask("Runtime.evaluate", { expression: "$acpqTray" }).result.objectId;
    Reflect.deleteProperty(globalThis, "$acpqTray");

    const lines = code.split("\n");
    const own = sections
      .filter(({ file }) => !file.includes("node_modules/"))
      .map(({ start, end }) =>
        lines
          .fill("", start, start + 1)
          .slice(start, end)
          .join("\n"),
      );
    this.#ownCode = own.join("\n");
    for (const { file, start, end } of sections) {
      if (!file.includes("node_modules/")) lines.fill("", start, end);
    }
    const foreign = new Set([
      ...Array.from(lines.join("\n").matchAll(DECLARATION), (found) => found[1]),
      ...(code.match(IMPORT) ?? []).flatMap((line) => line.split(/ from "/)[0]?.match(NAME) ?? []),
    ]);
    const used = new Set(this.#ownCode.match(NAME));
    const scope = this.#scopes(evaluate).find(({ description }) => description === "Module");
    this.topLevel = Object.keys(scope?.object ?? {})
      .filter((name) => used.has(name) && !foreign.has(name) && !IMPORTED.test(name))
      .sort()
      .map((name) => ({
        name,
        read: /** @type {() => unknown} */ (evaluate(`() => ${name}`)),
        write: /** @type {() => void} */ (evaluate(`($acpqValue) => { ${name} = $acpqValue; }`)),
      }));
    for (const { name, read } of this.topLevel) if (LOADER.test(name)) this.#loaders.add(read());
  }

  /**
   * Whether the flow's author wrote this function or class.
   * @param {unknown} subject
   */
  isOwn(subject) {
    if (typeof subject !== "function") return false;
    const source = Function.prototype.toString.call(subject);
    return this.#loaders.has(subject) || this.#ownCode.includes(source);
  }

  /**
   * The variables that a function has captured, or the private fields of an object.
   * @param {object} subject
   * @param {string} path
   * @returns {Variable[]}
   */
  hiddenIn(subject, path) {
    /** @returns {[string, unknown][]} */
    const all = () => [
      ...(typeof subject === "function" ? this.#scopes(subject) : [])
        .filter(({ description }) => !/^(Module|Script|Global)$/.test(description))
        .flatMap(({ object }) => Object.entries(object)),
      ...this.#privateFields(subject),
    ];
    return all().map(([name, value], index) => ({
      name: `${name} (in ${path})`,
      // Asking the inspector after each step is slow, and most captured variables are constants.
      read:
        this.#loaders.has(subject) || this.#isAssigned(name)
          ? () => all()[index]?.[1]
          : () => value,
    }));
  }

  /** @param {string} name */
  #isAssigned(name) {
    const word = `(?<![\\w$])${name.replaceAll("$", "\\$")}(?![\\w$])`;
    const forms = [
      `(?<!const )${word}(?: [-+*/%&|^<>?]*= |\\+\\+|--| of | in )`,
      `(?:\\+\\+|--)(?:[\\w$]+\\.)?${word}`,
      `(?<!const [^=;]*)${word}[^=;]*[\\]}] = `,
    ];
    return new RegExp(forms.join("|")).test(this.#ownCode);
  }

  /**
   * @param {object} subject
   * @returns {{description: string, object: object}[]}
   */
  #scopes(subject) {
    const internal = this.#properties(subject).internalProperties ?? [];
    const scopes = internal.find((/** @type {any} */ each) => each.name === "[[Scopes]]");
    return scopes ? Array.from(this.#take([scopes.value])[0]) : [];
  }

  /**
   * @param {object} subject
   * @returns {[string, unknown][]}
   */
  #privateFields(subject) {
    /** @type {{name: string, value?: any}[]} */
    const all = this.#properties(subject).privateProperties ?? [];
    const fields = all.filter(({ value }) => value);
    const values = this.#take(fields.map(({ value }) => value));
    return fields.map(({ name }, index) => [name, values[index]]);
  }

  /** @param {object} subject */
  #properties(subject) {
    this.#tray.subject = subject;
    const { objectId } = this.#onTray("function () { return this.subject; }", []).result;
    return this.#ask("Runtime.getProperties", { objectId, ownProperties: true });
  }

  /**
   * The values that the inspector's descriptions stand for.
   * @param {{objectId?: string, value?: unknown, unserializableValue?: string}[]} described
   * @returns {any[]}
   */
  #take(described) {
    const given = described.map(({ objectId, value, unserializableValue }) => {
      return { objectId, value, unserializableValue };
    });
    this.#onTray("function (...values) { this.found = values; }", given);
    this.#ask("Runtime.releaseObjectGroup", { objectGroup: "acpq" });
    return this.#tray.found;
  }

  /**
   * @param {string} functionDeclaration
   * @param {object[]} given
   */
  #onTray(functionDeclaration, given) {
    const call = { objectId: this.#trayId, functionDeclaration, arguments: given };
    return this.#ask("Runtime.callFunctionOn", { ...call, objectGroup: "acpq" });
  }

  /**
   * A session on the same thread answers before `post` returns.
   * @param {string} method
   * @param {object} parameters
   * @returns {any}
   */
  #ask(method, parameters) {
    /** @type {[Error | null, unknown]} */
    let answer = [null, null];
    this.#session.post(method, parameters, (error, result) => {
      answer = [error, result];
    });
    if (answer[0]) throw answer[0];
    return answer[1];
  }
}

/**
 * @param {string} key
 * @returns {Variable}
 */
export const globalVariable = (key) => ({
  name: `globalThis.${key}`,
  read: () => Reflect.get(globalThis, key),
  write: (value) => Reflect.set(globalThis, key, value),
});

export const addedGlobals = () =>
  Object.keys(globalThis)
    .filter((key) => !GLOBALS_BEFORE_LOADING.has(key))
    .map(globalVariable);

/**
 * What steps have changed in the process: its directory and its environment.
 * @param {string} directory
 * @returns {Variable[]}
 */
export function processVariables(directory) {
  const loaded = { ...process.env };
  // Reading the whole environment after each step would be slow, so writes are noted.
  /** @type {Record<string, string | undefined>} */
  const written = {};
  /** @param {string | symbol} key @param {unknown} value */
  const set = (key, value) => {
    if (value === undefined) Reflect.deleteProperty(environment, key);
    else Reflect.set(environment, key, value);
    const name = String(key);
    if (environment[name] === loaded[name]) delete written[name];
    else written[name] = environment[name];
    return true;
  };
  const environment = process.env;
  process.env = new Proxy(environment, {
    set: (_, key, value) => set(key, String(value)),
    deleteProperty: (_, key) => set(key, undefined),
  });
  return [
    {
      name: "process.cwd()",
      read: () => relative(directory, process.cwd()),
      write: (path) => process.chdir(resolve(directory, String(path))),
    },
    {
      name: "process.env",
      read: () => ({ ...written }),
      write: (all) => {
        for (const key of Object.keys(written)) set(key, loaded[key]);
        for (const [key, value] of Object.entries(Object(all))) set(key, value);
      },
    },
  ];
}
