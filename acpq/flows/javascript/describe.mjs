// `node describe.mjs BUNDLE FLOW_PATH` writes a flow's graph to BUNDLE/graph.json. If there is a
// BUNDLE/input.json, the run's title is worked out too.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describeError, loadFlow, titleOf } from "./loading.mjs";

/** @import {FlowNode} from "./types.d.mts" */

const [bundle = "", path = ""] = process.argv.splice(2);

/** @param {FlowNode} node */
function describeNode(node) {
  const isAgent = node.nodeType === "acp";
  const isShell = node.nodeType === "action" && node.exec;
  const session = node.session?.isolated ? null : (node.session?.handle ?? "main");
  return {
    kind: isShell ? "shell" : isAgent && node.choices ? "decision" : node.nodeType,
    timeout_ms: node.timeoutMs,
    agent: isAgent ? node.profile?.trim() || null : null,
    session: isAgent && session !== null ? session || "main" : null,
  };
}

async function describeFlow() {
  const loaded = await loadFlow(bundle, path);
  const { name, startAt, nodes, edges, permissions } = loaded.flow;
  const input = join(bundle, "input.json");
  return {
    type: "FlowOutline",
    name,
    startAt,
    nodes: Object.fromEntries(Object.entries(nodes).map(([id, node]) => [id, describeNode(node)])),
    edges,
    permissions,
    title: existsSync(input)
      ? await titleOf(loaded, JSON.parse(readFileSync(input, "utf8")))
      : null,
  };
}

const outcome = await describeFlow().catch((error) => ({
  type: "LoadFailure",
  ...describeError(error),
}));
writeFileSync(join(bundle, "graph.json"), JSON.stringify(outcome));
// The flow may have started timers.
process.exit(0);
