// JavaScript values as JSON and back, with their classes and with the objects that they share.
//
// An object that was there when the module loaded is known by the path that led to it. It is filled
// again in place, since closures and other objects point at it.

import { types } from "node:util";

/** @import {Encoded, Tagged} from "./types.d.mts" */

const SECRET_NAME = /key|token|secret|passw|credential|authorization|cookie/i;
const SECRET_SHAPE = /^(\w+ )?(?=.*\d)[\w.+/=~-]{16,}$/;
const SECRET_TEXT = /:\/\/[^\s/:@]+:[^\s/@]+@|PRIVATE KEY-----/;
const LONGEST_SHORT_TEXT = 300;
/** @type {Record<string, any>} */
const CLASSES = { object: Object, array: Array, map: Map, set: Set, date: Date };
const PLAIN = new Set([null, ...Object.values(CLASSES).map((each) => each.prototype)]);

/** The objects of the module as it was loaded. */
export class LoadedObjects {
  /** @type {Map<unknown, string>} */
  paths = new Map();
  /** @type {Map<string, any>} */
  byPath = new Map();
  /** The author's functions, and the prototypes of the author's classes. @type {Set<unknown>} */
  own = new Set();
  /** Objects that may hold captured variables or private fields. @type {[object, string][]} */
  unexplored = [];
  isLoading = true;

  /**
   * @param {(subject: unknown) => boolean} isOwn
   * @param {Set<unknown>} outside Objects that are not the flow's, however plain they look.
   */
  constructor(isOwn, outside) {
    this.isOwn = isOwn;
    this.outside = outside;
  }

  /**
   * @param {any} value
   * @param {string} wanted
   */
  add(value, wanted) {
    if (!this.isLoading || this.paths.has(value)) return;
    let path = wanted;
    while (this.byPath.has(path)) path += "'";
    this.paths.set(value, path);
    this.byPath.set(path, value);
    if (typeof value === "symbol" || this.outside.has(value) || types.isProxy(value)) return;
    if (this.isOwn(value)) {
      this.own.add(value);
      this.unexplored.push([value, path]);
      if (value.prototype) {
        this.own.add(value.prototype);
        this.add(value.prototype, `${path}.prototype`);
      }
      return;
    }
    const maker = Object.getPrototypeOf(value)?.constructor;
    if (!PLAIN.has(maker?.prototype) && typeof value !== "function" && this.isOwn(maker)) {
      this.add(maker, `class ${maker.name}`);
      if (hasPrivateFields(value)) this.unexplored.push([value, path]);
    }
    if (this.own.has(value) || PLAIN.has(Object.getPrototypeOf(value))) {
      for (const [key, part] of Object.entries(Object.getOwnPropertyDescriptors(value))) {
        const method = part.get ?? (part.enumerable ? undefined : part.value);
        if (this.isOwn(method)) this.add(method, `${path}.${key}`);
      }
    }
  }
}

/** What was noticed while one variable was encoded. */
export class Findings {
  /** Why the value could not be put back. */
  obstacle = "";
  hasIterator = false;
  hasSecret = false;
  hasEnvironment = false;
  /** An object whose inside cannot be seen. */
  hasOpaque = false;
  /** Long text or bytes, which may be a file's content, or else code. */
  isBulky = false;
}

/** Encodes the variables of one moment. An object that was met before becomes a reference. */
export class Encoder {
  /** @type {Map<unknown, string>} */
  #ids = new Map();
  #found = new Findings();
  #variable = "";
  #count = 0;

  /**
   * @param {LoadedObjects} loaded
   * @param {{secrets: string[], values: Set<unknown>}} environment
   */
  constructor(loaded, environment) {
    this.loaded = loaded;
    this.environment = environment;
  }

  /**
   * @param {string} name
   * @param {unknown} value
   */
  variable(name, value) {
    [this.#found, this.#variable, this.#count] = [new Findings(), name, 0];
    return { value: this.#encode(value, name, name), found: this.#found };
  }

  /**
   * @param {any} value
   * @param {string} path
   * @param {string} key The name under which the value is kept.
   * @returns {Encoded}
   */
  #encode(value, path, key) {
    if (typeof value === "string") return this.#text(value, key);
    if (value === null || typeof value === "boolean" || Number.isFinite(value)) return value;
    if (value === undefined) return { is: "undefined" };
    if (typeof value === "number" || typeof value === "bigint") {
      return { is: typeof value, text: String(value) };
    }
    const met = this.#ids.get(value);
    if (met) return { is: "same", id: met };
    this.loaded.add(value, path);
    const known = this.loaded.paths.get(value);
    const id = known ?? `${this.#variable}+${this.#count++}`;
    const kind = this.#kind(value, known !== undefined);
    if (kind === null) return this.#opaque(value, known);
    this.#ids.set(value, id);
    /** @type {Tagged} */
    const tagged = { is: kind, id };
    if (kind === "url" || kind === "regexp")
      return { ...tagged, text: this.#text(`${value}`, key) };
    if (kind === "bytes") {
      this.#found.isBulky = true;
      const text = Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString("base64");
      return { ...tagged, class: value.constructor.name, text };
    }
    const prototype = Object.getPrototypeOf(value);
    if (kind === "function") this.#found.isBulky = true;
    else if (prototype !== CLASSES[kind].prototype) {
      tagged.class = prototype ? this.loaded.paths.get(prototype) : "";
    }
    if (kind === "date") tagged.text = String(value.getTime());
    if (kind === "array" || kind === "set" || kind === "map") {
      const items = kind === "map" ? [...value].flat() : [...value];
      tagged.items = items.map((item, index) => {
        const under = kind === "map" && index % 2 ? items[index - 1] : key;
        return this.#encode(item, `${id}.${index}`, typeof under === "string" ? under : key);
      });
    }
    if (kind !== "array") {
      tagged.fields = dataFields(value).map(([name, field]) => [
        this.#text(name, ""),
        this.#encode(field, `${id}.${name}`, name),
      ]);
    }
    return tagged;
  }

  /**
   * @param {any} value
   * @param {boolean} isKnown
   */
  #kind(value, isKnown) {
    const { own, outside } = this.loaded;
    if (typeof value === "function") return own.has(value) ? "function" : null;
    if (typeof value === "symbol" || outside.has(value) || types.isProxy(value)) return null;
    if (types.isTypedArray(value)) return "bytes";
    if (value instanceof URL) return "url";
    if (types.isRegExp(value)) return "regexp";
    if (types.isModuleNamespaceObject(value) || types.isGeneratorObject(value)) return null;
    const prototype = Object.getPrototypeOf(value);
    if (!PLAIN.has(prototype)) {
      if (!own.has(prototype) || types.isNativeError(value)) return null;
      if (!isKnown && hasPrivateFields(value)) return null;
    }
    if (Array.isArray(value)) return "array";
    if (types.isMap(value)) return "map";
    if (types.isSet(value)) return "set";
    if (types.isDate(value)) return "date";
    // The getters of an object that a step has made are closures.
    return isKnown || dataFields(value).length === Object.keys(value).length ? "object" : null;
  }

  /**
   * @param {any} value
   * @param {string | undefined} known
   */
  #opaque(value, known) {
    const isObject = typeof value === "object" && !this.loaded.outside.has(value);
    const what = (isObject && value.constructor?.name) || typeof value;
    this.#found.isBulky = true;
    this.#found.hasOpaque ||= isObject;
    if (isObject && !types.isProxy(value) && typeof value.next === "function") {
      this.#found.hasIterator = true;
      this.#found.obstacle ||= "holds an iterator";
    }
    if (known === undefined) this.#found.obstacle ||= `holds a value that is not data (${what})`;
    return { is: "same", id: known ?? "" };
  }

  /**
   * @param {string} text
   * @param {string} key
   */
  #text(text, key) {
    const found = this.#found;
    found.isBulky ||= text.length > LONGEST_SHORT_TEXT || text.includes("\n");
    if (text.length < 8) return text;
    found.hasEnvironment ||= this.environment.values.has(text);
    found.hasSecret ||=
      (SECRET_NAME.test(key) && SECRET_SHAPE.test(text.trim())) ||
      SECRET_TEXT.test(text) ||
      this.environment.secrets.some((secret) => text.includes(secret));
    return text;
  }
}

export function describeEnvironment() {
  const long = Object.entries(process.env).filter(([, value = ""]) => value.length >= 8);
  const secrets = long.filter(([name, value]) => SECRET_NAME.test(name) && !value?.startsWith("/"));
  return {
    secrets: secrets.map(([, value = ""]) => value),
    values: new Set(long.map(([, value]) => value)),
  };
}

export class Decoder {
  /** @type {Map<string | undefined, unknown>} */
  #made = new Map();

  /** @param {LoadedObjects} loaded */
  constructor(loaded) {
    this.loaded = loaded;
  }

  /**
   * @param {Encoded} encoded
   * @returns {unknown}
   */
  decode(encoded) {
    if (encoded === null || typeof encoded !== "object") return encoded;
    const { is, id = "", text = "" } = encoded;
    if (is === "undefined") return undefined;
    if (is === "number") return Number(text);
    if (is === "bigint") return BigInt(text);
    if (is === "same") return this.#made.get(id) ?? this.#known(id);
    const target = is === "function" ? this.#known(id) : this.#target(encoded);
    this.#made.set(id, target);
    const items = (encoded.items ?? []).map((item) => this.decode(item));
    const fields = new Map(encoded.fields?.map(([key, field]) => [key, this.decode(field)]));
    if (is === "date") target.setTime(Number(text));
    if (is === "map" || is === "set") CLASSES[is].prototype.clear.call(target);
    if (is === "array") Reflect.set(target, "length", items.length);
    items.forEach((item, index) => {
      if (is === "array") Reflect.set(target, index, item);
      else if (is === "set") Set.prototype.add.call(target, item);
      else if (index % 2) Map.prototype.set.call(target, items[index - 1], item);
    });
    if (encoded.fields) {
      // All are removed first, so that the keys come back in their order.
      const isOpen = Object.isExtensible(target);
      for (const [key] of isOpen ? dataFields(target) : []) Reflect.deleteProperty(target, key);
      const plain = isOpen ? { enumerable: true, writable: true, configurable: true } : {};
      for (const [key, value] of fields) Reflect.defineProperty(target, key, { ...plain, value });
    }
    return target;
  }

  /**
   * @param {Tagged} encoded
   * @returns {any}
   */
  #target({ is, id = "", text = "", class: className }) {
    const present = this.loaded.byPath.get(id);
    if (is === "url" || is === "regexp") {
      if (present && `${present}` === text) return present;
      const end = text.lastIndexOf("/");
      return is === "url" ? new URL(text) : new RegExp(text.slice(1, end), text.slice(end + 1));
    }
    if (is === "bytes") {
      const { buffer } = Uint8Array.from(Buffer.from(text, "base64"));
      const View = Reflect.get(globalThis, className ?? "");
      const made = View === Buffer ? Buffer.from(buffer) : new View(buffer);
      if (!(present instanceof View) || present.length !== made.length) return made;
      present.set(made);
      return present;
    }
    let prototype = CLASSES[is].prototype;
    if (className !== undefined) prototype = className ? this.#known(className) : null;
    if (present && Object.getPrototypeOf(present) === prototype) return present;
    return Object.setPrototypeOf(new CLASSES[is](), prototype);
  }

  /** @param {string} path */
  #known(path) {
    if (!this.loaded.byPath.has(path)) throw new Error(`refers to ${path}, which is gone`);
    return this.loaded.byPath.get(path);
  }
}

/**
 * An object's properties, without calling its getters.
 * @param {object} subject
 * @returns {[string, unknown][]}
 */
function dataFields(subject) {
  return Object.keys(subject).flatMap((key) => {
    const part = Object.getOwnPropertyDescriptor(subject, key);
    return part && "value" in part ? [[key, part.value]] : [];
  });
}

/** @type {WeakMap<object, boolean>} */
const privacy = new WeakMap();

/**
 * @param {object} subject
 * @returns {boolean}
 */
function hasPrivateFields(subject) {
  const prototype = Object.getPrototypeOf(subject);
  if (PLAIN.has(prototype)) return false;
  if (!privacy.has(prototype)) {
    privacy.set(prototype, /\.#\w/.test(`${prototype.constructor}`) || hasPrivateFields(prototype));
  }
  return privacy.get(prototype) === true;
}
