// node drive.mjs SDK CWD PROMPT COMMAND...: one turn through the TypeScript SDK, then a load.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import { pathToFileURL } from "node:url";

const [sdk, cwd, text, command, ...args] = process.argv.slice(2);
const { client, ndJsonStream } = await import(pathToFileURL(sdk));
const agent = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });

await client({ name: "test" })
  .onNotification("session/update", ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") process.stdout.write(update.content.text);
  })
  .onRequest("session/request_permission", ({ params }) => {
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .connectWith(ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout)), async (acp) => {
    await acp.request("initialize", { protocolVersion: 1, clientCapabilities: {} });
    const { sessionId } = await acp.request("session/new", { cwd, mcpServers: [] });
    const prompt = [{ type: "text", text }];
    const { stopReason } = await acp.request("session/prompt", { sessionId, prompt });
    await acp.request("session/list", { cwd });
    await acp.request("session/load", { sessionId, cwd, mcpServers: [] });
    console.log(stopReason);
  });
agent.stdin.end();
await once(agent, "exit");
