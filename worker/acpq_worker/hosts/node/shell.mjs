// Running the command of a shell node, or of `runShell`.

import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { OutputSampler, SecretFilter, withoutKeys } from "./shown.mjs";

/** @import {ShellCommand} from "./types.d.mts" */

const KILL_GRACE_MS = 1000;
// A process that the command left running may hold its pipes open.
const LAST_OUTPUT_MS = 100;

/** A failure that has a code of its own, and is not a fault in the flow's code. */
export class StepFailure extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {ShellCommand} spec
 * @param {string} directory What `spec.cwd` is relative to.
 * @param {AbortSignal} signal
 * @param {{untilExit?: boolean}} [options] By default it also waits for the end of the output.
 */
export async function runShell(spec, directory, signal, { untilExit = false } = {}) {
  signal.throwIfAborted();
  const { command, args = [], timeoutMs = 0, maxBufferBytes } = spec ?? {};
  if (typeof command !== "string") throw new Error("a command is needed; give {command, args}");
  if (maxBufferBytes !== undefined && !(Number.isInteger(maxBufferBytes) && maxBufferBytes >= 0)) {
    throw new Error("maxBufferBytes must be a whole number, 0 or more");
  }
  const cwd = resolve(directory, spec.cwd ?? "");
  if (!existsSync(cwd)) throw new StepFailure("command", `there is no directory ${cwd}`);
  const began = Date.now();
  const env = { ...process.env, ...spec.env };
  const child = spawn(command, args, { cwd, env, shell: spec.shell, detached: true });
  const output = { stdout: "", stderr: "" };
  const filters = { stdout: new SecretFilter(env), stderr: new SecretFilter(env) };
  const sampler = new OutputSampler(signal);
  let isShown = spec.log === true;
  /** @param {string} text */
  const show = (text, isLast = false) => {
    const shown = isShown && sampler.feed(text, isLast);
    // A NUL begins the log's end mark.
    if (shown) process.stderr.write(shown.replaceAll("\0", "\ufffd"));
  };
  let overflowed = "";
  let timedOut = false;
  /** @type {Promise<void> | undefined} */
  let stopping;
  const stop = () => {
    stopping ??= endGroup(child.pid).then(() => {
      child.stdout.destroy();
      child.stderr.destroy();
    });
  };
  for (const name of /** @type {const} */ (["stdout", "stderr"])) {
    let bytes = 0;
    child[name].setEncoding("utf8").on("data", (chunk) => {
      show(filters[name].feed(chunk));
      bytes += Buffer.byteLength(chunk);
      if (bytes <= (maxBufferBytes ?? Infinity)) output[name] += chunk;
      else {
        overflowed ||= name;
        stop();
      }
    });
  }
  // A command need not read its input.
  child.stdin.on("error", () => {}).end(spec.stdin ?? "");
  const expire = () => {
    timedOut = true;
    stop();
  };
  const timer = timeoutMs > 0 ? setTimeout(expire, Math.min(timeoutMs, 2 ** 31 - 1)) : undefined;
  signal.addEventListener("abort", stop);
  try {
    await new Promise((ended, failed) => {
      child.on("error", (error) => failed(new StepFailure("command", error.message)));
      child.on("close", ended);
      if (untilExit) child.on("exit", () => setTimeout(() => setImmediate(ended), LAST_OUTPUT_MS));
    });
    await stopping;
  } finally {
    show(filters.stdout.feed("", true) + filters.stderr.feed("", true), true);
    isShown = false; // What a process that is left running prints belongs to no step.
    clearTimeout(timer);
    signal.removeEventListener("abort", stop);
  }
  signal.throwIfAborted();
  if (overflowed) {
    const limit = `maxBufferBytes (${maxBufferBytes})`;
    throw new StepFailure("command", `${command} wrote more than ${limit} to ${overflowed}`);
  }
  return {
    command,
    args,
    cwd,
    ...output,
    combinedOutput: output.stdout + output.stderr,
    exitCode: child.exitCode,
    signal: child.signalCode,
    durationMs: Date.now() - began,
    timedOut,
  };
}

/**
 * A shell node fails unless its command succeeds.
 * @param {ShellCommand} spec
 * @param {string} directory
 * @param {AbortSignal} signal
 */
export async function runShellNode(spec, directory, signal) {
  const { timedOut, ...result } = await runShell({ log: true, ...spec }, directory, signal, {
    untilExit: true,
  });
  const secrets = new SecretFilter({ ...process.env, ...spec.env });
  const line = secrets.redact([result.command, ...result.args].join(" "));
  if (timedOut) throw new StepFailure("timeout", `${line} did not end within ${spec.timeoutMs} ms`);
  if (result.exitCode !== 0 && spec.allowNonZeroExit !== true) {
    const ending = result.signal
      ? `was ended by ${result.signal}`
      : `exited with ${result.exitCode}`;
    const said = secrets.redact(result.stderr).trim().slice(-2000);
    throw new StepFailure("command", `${line} ${ending}${said && `: ${said}`}`);
  }
  /** @param {string} text */
  const clean = (text) => withoutKeys(text, { ...process.env, ...spec.env });
  return {
    ...result,
    args: result.args.map((word) => (typeof word === "string" ? clean(word) : word)),
    stdout: clean(result.stdout),
    stderr: clean(result.stderr),
    combinedOutput: clean(result.combinedOutput),
  };
}

/** @param {number | undefined} leader */
async function endGroup(leader) {
  /** @param {NodeJS.Signals | 0} signal */
  const reaches = (signal) => {
    try {
      return leader !== undefined && process.kill(-leader, signal);
    } catch {
      return false;
    }
  };
  const deadline = Date.now() + KILL_GRACE_MS;
  reaches("SIGTERM");
  do await new Promise((wake) => setTimeout(wake, 20));
  while (reaches(0) && Date.now() < deadline);
  reaches("SIGKILL");
}
