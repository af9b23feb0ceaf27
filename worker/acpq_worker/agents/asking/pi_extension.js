// Makes pi ask before any tool that does more than read, those of other extensions included.

import { homedir } from "node:os";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const READING_KINDS = { read: "read", grep: "search" };
const UNASKED_TOOLS = ["find", "ls", ...(process.env.ACPQ_ASK_READS ? [] : ["read", "grep"])];

// The file that pi means by a path, so that a policy's patterns see the same file.
function resolvePath(path, cwd) {
  const plain = String(path).replace(/^@/, "");
  if (plain.startsWith("file://")) return fileURLToPath(plain);
  return resolve(cwd, plain.replace(/^~(?=\/|$)/, homedir()));
}

function describe({ toolName, input }, cwd) {
  if (toolName === "bash") return { title: input.command, kind: "execute" };
  if (Object.hasOwn(READING_KINDS, toolName)) {
    const path = resolvePath(input.path ?? ".", cwd);
    return { title: `${toolName} ${path}`, kind: READING_KINDS[toolName], locations: [{ path }] };
  }
  if (toolName !== "write" && toolName !== "edit") return { title: toolName, kind: "other" };
  const path = resolvePath(input.path, cwd);
  const edits = toolName === "write" ? [{ newText: input.content }] : (input.edits ?? [input]);
  return {
    title: `${toolName} ${path}`,
    kind: "edit",
    locations: [{ path }],
    content: edits.map(({ oldText, newText }) => ({ type: "diff", path, oldText, newText })),
  };
}

export default function (pi) {
  pi.on("tool_call", async (event, context) => {
    if (UNASKED_TOOLS.includes(event.toolName)) return undefined;
    const call = { toolCallId: event.toolCallId, rawInput: event.input };
    const message = JSON.stringify({ ...call, ...describe(event, context.cwd) });
    const allowed = await context.ui.confirm("acpq:tool_call", message, { signal: context.signal });
    return allowed ? undefined : { block: true, reason: "Permission was refused." };
  });
}
