// The flow host of one run: `node main.mjs LOADER BUNDLE_DIRECTORY FLOW_PATH`.

import { pathToFileURL } from "node:url";
import { expose, RunHistory } from "./history.mjs";
import { endLog, requests, send, textOf, toJson } from "./pipes.mjs";
import { runShell, runShellNode, StepFailure } from "./shell.mjs";
import { ModuleState } from "./state.mjs";

/** @import {Failure, FlowNode, NodeContext, Request} from "./types.d.mts" */

const OUTPUT_BYTES = 16 << 20;
// After its signal, a callback has this long to tidy up.
const TIDYING_MS = 1500;

const [loader = "", bundle = "", path = ""] = process.argv.splice(2);
// The loader is in another Python package, whose place depends on how acpq was installed.
/** @type {typeof import("../../../../acpq/flows/javascript/loading.mjs")} */
const { describeError, loadFlow, titleOf } = await import(pathToFileURL(loader).href);
const directory = process.cwd();

/** @type {Awaited<ReturnType<typeof begin>> | undefined} */
let run;
let step = new AbortController();
let stepStartedAt = "";
let savedText = "";
/** What a timer or a promise threw with nobody to catch it. @type {{error: unknown} | undefined} */
let uncaught;

/** @param {Request} request */
async function begin(request) {
  const loaded = await loadFlow(bundle, path);
  const history = new RunHistory(loaded.flow, request.input, directory);
  const title = loaded.flow.run?.title && (await titleOf(loaded, history.input.read()));
  const state = new ModuleState(loaded, history.additions, directory);
  return { flow: loaded.flow, history, title: title || undefined, state };
}

/**
 * @param {NonNullable<typeof run>} current
 * @param {Request} request
 * @param {FlowNode} node
 * @returns {NodeContext}
 */
function contextFor({ flow, history, title }, request, node) {
  const { outputs, results, steps, services } = history;
  const { signal } = step;
  const state = history.stateWith({
    runId: request.run,
    flowName: flow.name,
    runTitle: title,
    flowPath: path,
    startedAt: steps[0]?.startedAt ?? stepStartedAt,
    updatedAt: stepStartedAt,
    status: "running",
    outputs,
    results,
    steps,
    sessionBindings: {},
    currentNode: request.node,
    currentAttemptId: history.nextAttemptId(request.node),
    currentNodeType: node.nodeType,
    currentNodeStartedAt: stepStartedAt,
    statusDetail: node.statusDetail,
  });
  /** @type {NodeContext} */
  const context = { input: undefined, outputs, results, state, services, signal };
  for (const owner of [context, state]) expose(owner, "input", history.input);
  if (node.nodeType === "action" && node.run) {
    context.runShell = (spec) => runShell(spec, directory, signal);
  }
  return context;
}

/**
 * @param {FlowNode} node
 * @param {Request} request
 * @param {NodeContext} context
 */
async function outputOf(node, request, context) {
  if (request.action === "parse") {
    return node.parse ? node.parse(request.argument, context) : request.argument;
  }
  if (node.nodeType === "action" && node.exec) {
    const result = await runShellNode(await node.exec(context), directory, context.signal);
    return node.parse ? node.parse(result, context) : result;
  }
  if (node.run) return node.run(context);
  return { checkpoint: request.node, summary: node.summary ?? request.node };
}

/**
 * The JSON of what the request asks for.
 * @param {Request} request
 */
async function perform(request) {
  run ??= await begin(request);
  const { flow, history, state } = run;
  history.extend(request.steps);
  if (request.saved !== null) {
    savedText = textOf(request.saved);
    try {
      state.restore(JSON.parse(savedText), history.values);
    } catch (error) {
      throw new StepFailure("module_state", Object(error).message);
    }
  }
  const node = /** @type {FlowNode} */ (flow.nodes[request.node]);
  const context = contextFor(run, request, node);
  if (node.nodeType === "acp" && request.action === "call") {
    const cwd = typeof node.cwd === "function" ? await node.cwd(context) : node.cwd;
    return toJson({ cwd: cwd ?? null, prompt: (await node.prompt?.(context)) ?? null });
  }
  const { timeoutMs, nodeType } = node;
  const timer = nodeType === "checkpoint" && timeoutMs ? setTimeout(timeOut, timeoutMs) : undefined;
  const output = await outputOf(node, request, context).finally(() => clearTimeout(timer));
  context.signal.throwIfAborted();
  const text = toJson(output);
  if (Buffer.byteLength(text) > OUTPUT_BYTES) {
    throw new Error("the output is past the limit of 16 MiB; keep large data in a file");
  }
  // A checkpoint's output is not complete until it has its answer.
  if (nodeType !== "checkpoint") history.noteOutput(request.node, output, text);
  return text;
}

/** @param {Request} request */
async function respond(request) {
  if (request.action === "call") {
    step = new AbortController();
    stepStartedAt = new Date().toISOString();
  }
  const { signal } = step;
  /** @type {() => void} */
  let onAbort = () => {};
  const givenUp = new Promise((resolve) => {
    onAbort = () => setTimeout(resolve, TIDYING_MS);
    signal.addEventListener("abort", onAbort);
  });
  let ending = "";
  let isRestored = true;
  const isReloaded = run === undefined && request.saved !== null;
  try {
    if (uncaught) throw uncaught.error;
    const value = await Promise.race([perform(request), givenUp]);
    // Node reports a rejection that nobody awaits only now, and this may be the run's last step.
    await new Promise((resolve) => setImmediate(resolve));
    signal.throwIfAborted();
    ending = `"type":"FunctionReturned","value":${value}`;
  } catch (error) {
    const failure = failureOf(signal.aborted ? signal.reason : error);
    isRestored = failure.code !== "module_state";
    ending = `"type":"FunctionRaised","failure":${toJson(failure)}`;
  }
  uncaught = undefined;
  signal.removeEventListener("abort", onAbort);
  const saved = isRestored ? run?.state.save(run.history.changedValues()) : undefined;
  if (run && saved && (saved.text !== savedText || request.saved !== null)) {
    savedText = saved.text;
    const opaque = isReloaded ? run.state.opaque : [];
    ending += `,"module":${toJson({ state: saved.text, is_lost: saved.isLost, opaque })}`;
  }
  await endLog();
  send(`{${ending}}`);
}

/**
 * @param {unknown} error
 * @returns {Failure}
 */
function failureOf(error) {
  const { message, frames } = describeError(error);
  const code = error instanceof StepFailure ? error.code : run ? "callback" : "host";
  return { code, message: message.slice(0, 4000), detail: frames || undefined };
}

function timeOut() {
  const reason = new StepFailure("timeout", "the step ran out of time; raise its timeoutMs");
  step.abort(Object.assign(reason, { name: "TimeoutError" }));
}

process.on("SIGUSR2", timeOut);
process.on("SIGINT", () => step.abort(new DOMException("the step was stopped", "AbortError")));
process.on("uncaughtException", (error) => {
  uncaught = { error };
  step.abort(error);
});
send("ready");
for await (const line of requests()) await respond(JSON.parse(line));
process.exit(0);
