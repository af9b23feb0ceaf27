// Loading a bundle, and reporting errors with only the author's files and lines.

import { readFileSync, realpathSync } from "node:fs";
import { createRequire, SourceMap } from "node:module";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

/** @import {FlowDefinition, LoadedFlow, Section} from "./types.d.mts" */

const OUR_FRAME =
  /node:|<anonymous>\)|\/node_modules\/acpx\/|\/acpq_worker\/|\/flows\/javascript\//;

/**
 * @param {string} bundle The directory of the unpacked bundle.
 * @param {string} path Where the flow's file was when it was bundled.
 * @returns {Promise<LoadedFlow>}
 */
export async function loadFlow(bundle, path) {
  const directory = realpathSync(bundle);
  const url = pathToFileURL(join(directory, "flow.mjs")).href;
  /** @type {Section[]} */
  const sections = JSON.parse(readFileSync(join(directory, "sections.json"), "utf8"));
  mapStacks(url, dirname(path));
  const api = await import(new URL("node_modules/acpx/flows.mjs", url).href);
  const outside = new Set([api, process, process.env, globalThis]);
  const fromFlow = createRequire(path);
  /** @param {string} name */
  const require = (name) => {
    const exported = /^acpx\/(flows|dist\/flows\.js)$/.test(name) ? api : fromFlow(name);
    outside.add(exported);
    return exported;
  };
  // The bundle's first line takes these.
  Object.assign(globalThis, {
    [Symbol.for("acpq.bundle")]: {
      require: Object.assign(require, fromFlow),
      metaOf: (/** @type {string} */ file) => importMeta(resolve(dirname(path), file)),
    },
  });
  const module = await import(url);
  const flow = [module.default, module.default?.default].find(
    (candidate) => candidate?.[Symbol.for("acpx.flow.definition")],
  );
  if (!flow) throw new Error("it exports no flow; add `export default defineFlow({...})`");
  const code = readFileSync(new URL(url), "utf8");
  return { flow, path, code, sections, evaluate: module.$acpqEvaluate, outside };
}

/**
 * @param {{flow: FlowDefinition, path: string}} loaded
 * @param {unknown} input
 */
export async function titleOf({ flow, path }, input) {
  const title = flow.run?.title;
  const about = { input, flowName: flow.name, flowPath: path };
  return String((typeof title === "function" ? await title(about) : title) ?? "").trim() || null;
}

/**
 * The message is as acpx gives it to later steps. The frames are the author's.
 * @param {unknown} error
 */
export function describeError(error) {
  if (!(error instanceof Error)) return { message: String(error), frames: "" };
  const frames = String(error.stack)
    .split("\n")
    .filter((line) => /^\s+at /.test(line) && !OUR_FRAME.test(line));
  return { message: String(error.message) || error.name, frames: frames.join("\n") };
}

/** @param {string} filename */
function importMeta(filename) {
  const url = pathToFileURL(filename).href;
  /** @param {string} name */
  const resolveName = (name) => {
    if (/^(\.|\/|\w+:)/.test(name)) return new URL(name, url).href;
    return pathToFileURL(createRequire(url).resolve(name)).href;
  };
  return { url, filename, dirname: dirname(filename), resolve: resolveName };
}

/**
 * Node's own support would read the map at each start, and give paths inside the bundle.
 * @param {string} url
 * @param {string} origin
 */
function mapStacks(url, origin) {
  /** @type {SourceMap | undefined} */
  let map;
  /** @param {NodeJS.CallSite} frame */
  const mapped = (frame) => {
    if (frame.getFileName() !== url) return [`    at ${frame}`];
    map ??= new SourceMap(JSON.parse(readFileSync(new URL(`${url}.map`), "utf8")));
    const [line, column] = [frame.getLineNumber() ?? 1, frame.getColumnNumber() ?? 1];
    const entry = map.findEntry(line - 1, column - 1);
    if (!("originalSource" in entry) || entry.generatedLine !== line - 1) return [];
    const file = fileURLToPath(new URL(entry.originalSource, pathToFileURL(`${origin}/`)));
    const place = `${file}:${entry.originalLine + 1}:${entry.originalColumn + 1}`;
    const name = frame.getFunctionName();
    return [name ? `    at ${name} (${place})` : `    at ${place}`];
  };
  Error.stackTraceLimit = 30;
  Error.prepareStackTrace = (error, frames) =>
    [Error.prototype.toString.call(error), ...frames.flatMap(mapped)].join("\n");
}
