// The cycle of counting.py, with its list in the module, where a lost attempt must leave no trace.
import { appendFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { compute, defineFlow } from "acpx/flows";

const seen: number[] = [];

export default defineFlow({
  name: "counting",
  startAt: "count",
  nodes: {
    count: compute({
      run: async ({ input, state }: any) => {
        const visit = state.steps.length;
        const call = { event: "call", run: state.runId, visit, time: Date.now() / 1000 };
        appendFileSync(input.log, `${JSON.stringify(call)}\n`);
        seen.push(visit);
        await setTimeout(input.pause * 1000);
        return { more: visit + 1 < input.visits };
      },
    }),
    done: compute({ run: () => seen }),
  },
  edges: [{ from: "count", switch: { on: "$.more", cases: { true: "count", false: "done" } } }],
});
