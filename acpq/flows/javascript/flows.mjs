// What a flow gets when it imports "acpx/flows". Each bundle has a copy of this file.

import { homedir } from "node:os";
import { join } from "node:path";
import { extractJsonObject } from "./replies.mjs";

export { extractJsonObject, parseJsonObject, parseStrictJsonObject } from "./replies.mjs";

/** @import {FlowDefinition, FlowEdge, FlowNode, NodeContext} from "./types.d.mts" */
/** @typedef {[test: (value: any) => boolean, wanted: string]} Rule */

const DEFINED = Symbol.for("acpx.flow.definition");
const MODES = ["deny-all", "approve-reads", "approve-all"];

/** @type {Rule} */
const TEXT = [(value) => typeof value === "string", "a string"];
/** @type {Rule} */
const NAME = [(value) => typeof value === "string" && value.trim() !== "", "a name"];
/** @type {Rule} */
const FUNCTION = [(value) => typeof value === "function", "a function"];
/** @type {Rule} */
const TEXT_OR_FUNCTION = [(value) => TEXT[0](value) || FUNCTION[0](value), "a string or function"];
/** @type {Rule} */
const FLAG = [(value) => typeof value === "boolean", "true or false"];
/** @type {Rule} */
const DURATION = [(value) => Number.isFinite(value) && value >= 0, "a number, 0 or more"];
/** @type {Rule} */
const OBJECT = [(value) => Object(value) === value && !Array.isArray(value), "an object"];

const COMMON = { "timeoutMs?": DURATION, "heartbeatMs?": DURATION, "statusDetail?": TEXT };
/** @type {Record<string, Record<string, Rule>>} */
const NODE_RULES = {
  compute: { run: FUNCTION },
  action: { run: FUNCTION },
  shell: { exec: FUNCTION, "parse?": FUNCTION },
  checkpoint: { "summary?": TEXT, "run?": FUNCTION },
  acp: {
    prompt: FUNCTION,
    "parse?": FUNCTION,
    "profile?": TEXT,
    "cwd?": TEXT_OR_FUNCTION,
    "session?": OBJECT,
    "session.handle?": TEXT,
    "session.isolated?": FLAG,
  },
};

/** @param {FlowDefinition} flow */
export function defineFlow(flow) {
  check("the flow", flow, {
    name: NAME,
    startAt: TEXT,
    nodes: OBJECT,
    edges: [Array.isArray, "an array"],
    "run?": OBJECT,
    "run.title?": TEXT_OR_FUNCTION,
    "permissions?": OBJECT,
  });
  if (flow.permissions) {
    check("the flow's permissions", flow.permissions, {
      requiredMode: [(mode) => MODES.includes(mode), `one of ${MODES.join(", ")}`],
      "requireExplicitGrant?": FLAG,
      "reason?": TEXT,
    });
  }
  for (const [name, node] of Object.entries(flow.nodes)) checkNode(node, `the node ${name}`);
  flow.edges.forEach(checkEdge);
  return Object.defineProperty(flow, DEFINED, { value: true });
}

/** @param {string} nodeType */
const maker =
  (nodeType) =>
  (options = {}) =>
    checkNode({ nodeType, ...options }, `this ${nodeType} node`);

export const acp = maker("acp");
export const compute = maker("compute");
export const action = maker("action");
export const shell = maker("action");
export const checkpoint = maker("checkpoint");

/**
 * @param {{question: string | ((context: NodeContext) => unknown), choices: string[],
 *   field?: string}} options
 */
export function decision(options) {
  check("this decision", options, { question: TEXT_OR_FUNCTION });
  const field = checkedField(options);
  const { question, choices } = options;
  const listed = choices.map((choice) => JSON.stringify(choice)).join(", ");
  const demand =
    `Answer with one JSON object and nothing else. Its "${field}" is one of ${listed}, ` +
    'and its "reason" says briefly why.';
  return acp({
    ...options,
    /** @param {NodeContext} context */
    prompt: async (context) =>
      `${typeof question === "function" ? await question(context) : question}\n\n${demand}`,
    /** @param {string} reply */
    parse(reply) {
      const answer = extractJsonObject(reply);
      const chosen = OBJECT[0](answer) ? Object(answer)[field] : undefined;
      if (choices.includes(chosen)) return answer;
      throw new Error(`the reply's ${field} is ${JSON.stringify(chosen)}, not one of ${listed}`);
    },
  });
}

/** @param {{from: string, choices: string[], field?: string, cases: Record<string, string>}} edge */
export function decisionEdge(edge) {
  check("this decisionEdge", edge, { cases: OBJECT });
  const field = checkedField(edge);
  const missing = edge.choices.find((choice) => !Object.hasOwn(edge.cases, choice));
  if (missing) throw new Error(`${edge.from}'s choice "${missing}" has no case; add it`);
  return { from: edge.from, switch: { on: `$.${field}`, cases: edge.cases } };
}

export const flowRunsBaseDir = (home = homedir()) => join(home, ".acpx", "flows", "runs");

export class FlowRunner {
  constructor() {
    throw new Error("acpq has no FlowRunner; start the other flow with `acpq submit`");
  }
}

/** @param {{choices: string[], field?: string}} options */
function checkedField(options) {
  /** @param {unknown} all */
  const areChoices = (all) =>
    Array.isArray(all) && all.length > 0 && all.every(NAME[0]) && new Set(all).size === all.length;
  check("this decision", options, {
    choices: [areChoices, "an array of different strings"],
    "field?": [(field) => /^[A-Za-z_]\w*$/.test(field), "a simple name"],
  });
  return options.field ?? "route";
}

/**
 * @param {any} node
 * @param {string} owner
 * @returns {FlowNode}
 */
function checkNode(node, owner) {
  const types = ["acp", "compute", "action", "checkpoint"];
  check(owner, node, { nodeType: [(type) => types.includes(type), `one of ${types.join(", ")}`] });
  const isShell = node.nodeType === "action" && Object.hasOwn(node, "exec");
  if (node.nodeType === "action" && isShell === Object.hasOwn(node, "run")) {
    throw new Error(`${owner} needs either run or exec; give one of them`);
  }
  check(owner, node, { ...COMMON, ...NODE_RULES[isShell ? "shell" : node.nodeType] });
  return node;
}

/** @param {FlowEdge} edge */
function checkEdge(edge) {
  check("an edge", edge, { from: TEXT });
  const owner = `the edge from ${edge.from}`;
  if ("to" in edge === "switch" in edge) {
    throw new Error(`${owner} needs either to or switch; give one of them`);
  }
  /** @type {Rule} */
  const cases = [(all) => OBJECT[0](all) && Object.values(all).every(TEXT[0]), "names of nodes"];
  check(owner, edge, "to" in edge ? { to: TEXT } : { "switch.on": TEXT, "switch.cases": cases });
}

/**
 * @param {string} owner
 * @param {any} subject
 * @param {Record<string, Rule>} rules By dotted key. A key that ends in "?" is optional.
 */
function check(owner, subject, rules) {
  for (const [key, [test, wanted]] of Object.entries(rules)) {
    const path = key.replace("?", "");
    const value = path.split(".").reduce((part, name) => part?.[name], subject);
    if (value === undefined ? path === key : !test(value)) {
      throw new Error(`in ${owner}, ${path} must be ${wanted}`);
    }
  }
}
