// What the server sends to the Review view, the board and the cards of questions.

/** What `h` takes as a child. */
export type View = unknown;

export type Markup = string | { tag: string; attributes?: object; children?: Markup[] };

export interface Check {
  name: string;
  passed: boolean;
  isCurrent: boolean;
  output: string;
}

export interface Change {
  id: string;
  revision: string;
  runId: string;
  latestRunId: string;
  item: string | null;
  status: string;
  error: string | null;
  name: string;
  agent: string;
  cwd: string;
  owner: string | null;
  gitBranch: string;
  applied: boolean;
  pushed: string | null;
  discarded: boolean;
  links: Record<string, string>;
  summary: string;
  checks: Check[];
  usage: Record<"cost" | "estimatedCost" | "turnsWithoutCost", number | undefined>;
  warnings: string[];
  approval: { id: string; choices: string[] | null } | null;
  canContinue: boolean;
  updatedAt: string;
  fileCount: number;
}

/** Names the very diff that a person has seen. */
export interface Shown {
  run: string;
  id: string;
  revision: string;
}

export interface FileSummary {
  path: string;
  oldPath: string | null;
  status: "added" | "deleted" | "renamed" | "modified";
  notes: string[];
  added: number;
  removed: number;
  lines: number;
}

export interface Details {
  summary: Markup[];
  question: unknown;
  isQuestionWhole: boolean;
  files: FileSummary[];
}

export type Line = [
  kind: "hunk" | "added" | "removed" | "same" | "note",
  old: number | null,
  new: number | null,
  tokens: [style: string, text: string][],
];

export type Outcome = { said: string } | { conflicts: string[] };

export interface Item {
  key: string;
  state: string;
  title: string | null;
  links: Record<string, string>;
  runId: string | null;
  message: string | null;
  cost: number;
}
