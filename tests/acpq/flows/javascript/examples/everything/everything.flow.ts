#!/usr/bin/env node
// Uses every part of acpx's flow format. acpx and acpq must give the same outputs for it.
import { execSync } from "node:child_process";
import { basename } from "node:path";
import { greeting, script } from "@lib/words";
import * as flows from "acpx/flows";
import { acp, action, compute, decision, decisionEdge, defineFlow, shell } from "acpx/flows";
import { shout } from "new-style";
import { where } from "old-style";

enum Size { Small = "small", Large = "large" }
const choices = [Size.Small, Size.Large] as const;
const seen: string[] = [];
let abortedWith = "";

const REPLIES = [
  ' {"a": 1} ', 'so\n```json\n{"b": [2]}\n```', '```\n"text"\n```', 'see [1] and {"c": 3}',
  '{broken {"d": "}"} ', "nothing", "", '{"e": [1}] {"f": 1}', '```json{"g": 1}```',
];
const attempt = (parse: () => unknown) => {
  try { return parse(); } catch { return "refused"; }
};
const plain = ({ durationMs, cwd, ...rest }: any) => ({ ...rest, cwd: basename(cwd) });
const then = (from: string, outcome: string, to: string) => ({
  from, switch: { on: "$result.outcome", cases: { [outcome]: to } },
});
const chain = (...names: string[]) => names.slice(1).map((to, at) => ({ from: names[at], to }));

export default defineFlow({
  name: "everything",
  run: { title: ({ input, flowName }: any) => ` ${flowName} for ${input.who} ` },
  permissions: { requiredMode: "approve-reads" },
  startAt: "imports",
  nodes: {
    imports: compute({
      statusDetail: "looking around",
      run: async ({ state, runShell }) => {
        console.log("printed", "x".repeat(100));
        execSync("cat; echo inherited", { stdio: "inherit" });
        return [greeting(), shout("é"), where(), basename(__dirname), state.runTitle,
          state.currentAttemptId, state.statusDetail, basename(state.flowPath!), typeof runShell];
      },
    }),
    json: compute({
      run: () => REPLIES.map((reply) => [
        attempt(() => flows.parseStrictJsonObject(reply)),
        attempt(() => flows.parseJsonObject(reply, { mode: "fenced" })),
        attempt(() => flows.extractJsonObject(reply)),
      ]),
    }),
    "a lap": compute({
      run: ({ input }: any) => (seen.push(input.queue.shift()), { left: [...input.queue] }),
    }),
    live: compute({ run: () => new Map([["when", new Date(0)]]) }),
    large: compute({ run: ({ outputs }: any) => `${outputs.live.get("when").getTime()}`.repeat(9000) }),
    tell: acp({ prompt: () => `walnut ${script({ say: "  noted  " })}` }),
    recall: acp({ profile: "other", session: { handle: "main" }, prompt: () => script({ recall: "walnut" }) }),
    same: acp({ prompt: () => [{ type: "text", text: script({ recall: "walnut" }) }] }),
    alone: acp({
      session: { isolated: true },
      cwd: () => "lib",
      prompt: () => script({ recall: "walnut" }, { say: " " }, { show: "cwd" }),
      parse: (text, { state }) => [text.split(" ")[0], basename(text), state.currentNode],
    }),
    size: decision({
      choices, field: "size",
      question: () => script({ say: 'Well: {"size": "large", "reason": "so"}' }),
    }),
    command: shell({
      exec: () => ({ command: "cat; echo $WORD >&2; exit 3", shell: true, stdin: "in", cwd: "lib",
        env: { WORD: "err" }, allowNonZeroExit: true }),
      parse: plain,
    }),
    failing: action({ exec: () => ({ command: "false" }) }),
    slow: shell({ exec: () => ({ command: "sleep", args: ["30"], timeoutMs: 50 }) }),
    commands: action({
      run: async ({ runShell }) => [
        plain(await runShell!({ command: "sh", args: ["-c", "exit 4"] })),
        plain(await runShell!({ command: "sleep", args: ["30"], timeoutMs: 50 })),
      ],
    }),
    noisy: action({ run: ({ runShell }) => runShell!({ command: "echo", args: ["abc"], maxBufferBytes: 2 }) }),
    throwing: compute({ run: () => { throw new RangeError("no such thing"); } }),
    waiting: action({
      timeoutMs: 1500,
      run: ({ signal }) => new Promise((_, reject) => {
        signal!.onabort = () => ((abortedWith = signal!.reason.name), reject(signal!.reason));
      }),
    }),
    unreached: compute({ run: () => 0 }),
    report: compute({
      run: ({ outputs, results, state }: any) => ({
        seen, abortedWith, known: Object.keys(outputs), large: outputs.large.length,
        error: results.throwing.error, lap: results["a lap"].output,
        timed: results.waiting.durationMs > 1000 && results.tell.finishedAt >= results.tell.startedAt,
        steps: state.steps.map((step: any) => [step.attemptId, step.nodeType, step.outcome]),
        told: state.steps.filter((step: any) => step.nodeId === "tell")
          .map((step: any) => [step.promptText, step.rawText, step.output]),
      }),
    }),
  },
  edges: [
    ...chain("imports", "json", "a lap"),
    { from: "a lap", switch: { on: "$.left.length", cases: { 2: "a lap", 1: "a lap", 0: "live" } } },
    ...chain("live", "large", "tell", "recall", "same", "alone", "size"),
    decisionEdge({ from: "size", choices, field: "size", cases: { small: "report", large: "command" } }),
    { from: "command", switch: { on: "$result.output.exitCode", cases: { 3: "failing" } } },
    then("failing", "failed", "slow"),
    then("slow", "timed_out", "commands"),
    then("commands", "ok", "noisy"),
    then("noisy", "failed", "throwing"),
    then("throwing", "failed", "waiting"),
    then("waiting", "timed_out", "report"),
  ],
});
