// The parts of acpx's flow types that acpq reads.

export type Callback = (context: NodeContext) => unknown;

export interface NodeContext {
  readonly input: unknown;
  outputs: Record<string, unknown>;
  results: Record<string, unknown>;
  state: Record<string, unknown>;
  services: Record<string, unknown>;
  signal: AbortSignal;
  runShell?: (command: ShellCommand) => Promise<unknown>;
}

export interface ShellCommand {
  command: string;
  args?: string[];
  cwd?: string;
  env?: Record<string, string>;
  stdin?: string;
  shell?: boolean | string;
  allowNonZeroExit?: boolean;
  timeoutMs?: number;
  maxBufferBytes?: number;
  /** Keeps the output out of the step's log. */
  log?: boolean;
}

export interface FlowNode {
  nodeType: "acp" | "compute" | "action" | "checkpoint";
  timeoutMs?: number;
  statusDetail?: string;
  run?: Callback;
  exec?: (context: NodeContext) => ShellCommand | Promise<ShellCommand>;
  prompt?: Callback;
  parse?: (subject: unknown, context: NodeContext) => unknown;
  profile?: string;
  cwd?: string | Callback;
  session?: { handle?: string; isolated?: boolean };
  summary?: string;
  choices?: string[];
}

export type FlowEdge =
  | { from: string; to: string }
  | { from: string; switch: { on: string; cases: Record<string, string> } };

export interface FlowDefinition {
  name: string;
  startAt: string;
  nodes: Record<string, FlowNode>;
  edges: FlowEdge[];
  run?: { title?: string | ((about: object) => unknown) };
  permissions?: { requiredMode: string; requireExplicitGrant?: boolean; reason?: string };
}

/** The lines of a bundle that came from one file, counted from 0. */
export interface Section {
  file: string;
  start: number;
  end: number;
}

export interface LoadedFlow {
  flow: FlowDefinition;
  path: string;
  /** The bundled code, and its parts. */
  code: string;
  sections: Section[];
  /** Evaluates code among the bundle's top-level variables. */
  evaluate: (code: string) => unknown;
  /** The exports of the modules that the bundle took from outside, such as Node's own. */
  outside: Set<unknown>;
}
