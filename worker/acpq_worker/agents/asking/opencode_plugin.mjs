// Makes every OpenCode agent ask where the user's settings allow, and keeps what they deny.

const MUST_ASK = ["edit", "bash", "webfetch", "websearch"];
if (process.env.ACPQ_ASK_READS) MUST_ASK.push("read", "grep");
const BUILT_IN_AGENTS = ["build", "plan", "general", "explore"];
// OpenCode's schema allows patterns for these only under a name with a wildcard.
const TAKE_NO_PATTERNS = ["webfetch", "websearch"];
const NEVER_EDIT = ["plan", "explore"];
// acpq looks for this in the descriptions of the session's modes, to know that the plugin loaded.
const PROOF = "(asks acpq first)";

// OpenCode asks only about the simple commands in a command line, and not about `cd`. It would
// run `> file`, `cd . > file` or `export A=1 > file` unasked.
const FIRST_PROGRAM = /^\s*(?:cd +[\w./~-]+ *&& *)?([\w./-]+)(?: |$)/;
const NOT_PROGRAMS = new Set(
  `cd chdir popd pushd push-location set-location export declare typeset readonly local unset
  unsetenv if for while until case select function time coproc`.split(/\s+/),
);

function matches(pattern, name) {
  const escaped = pattern.replace(/[.+^${}()|[\]\\]/g, "\\$&");
  return new RegExp(`^${escaped.replaceAll("*", ".*").replaceAll("?", ".")}$`).test(name);
}

function asTable(value) {
  return typeof value === "string" ? { "*": value } : (value ?? {});
}

// The last rule that matches decides, so a rule that is given again moves to the end.
function append(table, key, value) {
  delete table[key];
  table[key] = value;
}

function askingRules(permission, fallback, layers) {
  const rules = { "*": fallback };
  for (const [name, value] of layers.flatMap(Object.entries)) {
    if (!matches(name, permission)) continue;
    for (const [pattern, action] of Object.entries(asTable(value))) {
      append(rules, pattern, action === "deny" ? "deny" : "ask");
    }
  }
  return rules;
}

export const AskFirst = async () => ({
  config: async (config) => {
    config.agent ??= {};
    for (const name of new Set([...BUILT_IN_AGENTS, ...Object.keys(config.agent)])) {
      const agent = (config.agent[name] ??= {});
      const layers = [asTable(config.permission), asTable(agent.permission)];
      const own = { ...layers[1] };
      for (const permission of MUST_ASK) {
        const fallback = permission === "edit" && NEVER_EDIT.includes(name) ? "deny" : "ask";
        const key = TAKE_NO_PATTERNS.includes(permission) ? `${permission}*` : permission;
        append(own, key, askingRules(permission, fallback, layers));
      }
      // A sub-agent's question never reaches the client, and the turn would hang.
      append(own, "task", "deny");
      agent.permission = own;
      agent.description = `${agent.description ?? name} ${PROOF}`;
    }
  },
  // These variables are for OpenCode's own installs, and the agent's commands must not inherit them.
  "shell.env": async (_, { env }) => {
    for (const name of process.env.ACPQ_OPENCODE_UNSET?.match(/\S+/g) ?? []) env[name] = undefined;
  },
  "tool.execute.before": async ({ tool }, { args }) => {
    if (tool !== "bash") return;
    const program = FIRST_PROGRAM.exec(args.command)?.[1];
    if (!program || NOT_PROGRAMS.has(program.toLowerCase())) args.command = `true; ${args.command}`;
  },
});
