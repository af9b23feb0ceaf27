// A queue of files, each fetched and then summarized. The queue lives in the module's variables.
import { appendFileSync, readdirSync } from "node:fs";
import { acp, compute, defineFlow, shell } from "acpx/flows";

const queue: string[] = readdirSync("files").sort();
const summaries: Record<string, string> = {};
let current: string | undefined;

const ran = (what: string) => appendFileSync("ran.log", `${what} ${current}\n`);

export default defineFlow({
  name: "summaries",
  startAt: "task",
  nodes: {
    task: compute({
      run: () => {
        current = queue.shift();
        ran("task");
        return { next: current ? "fetch" : "done" };
      },
    }),
    fetch: shell({ exec: () => (ran("fetch"), { command: "cat", args: [`files/${current}`] }) }),
    fetched: compute({ run: ({ outputs }: any) => (ran("fetched"), outputs.fetch.stdout) }),
    summarize: acp({ prompt: ({ outputs }) => (ran("summarize"), outputs.fetched as string) }),
    summarized: compute({
      run: ({ outputs }) => (ran("summarized"), (summaries[current!] = outputs.summarize as string)),
    }),
    done: compute({ run: ({ state }) => ({ summaries, steps: state.steps.length }) }),
  },
  edges: [
    { from: "task", switch: { on: "$.next", cases: { fetch: "fetch", done: "done" } } },
    { from: "fetch", to: "fetched" },
    { from: "fetched", to: "summarize" },
    { from: "summarize", to: "summarized" },
    { from: "summarized", to: "task" },
  ],
});
