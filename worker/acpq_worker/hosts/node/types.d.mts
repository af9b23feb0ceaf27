// The JSON of ../protocol.py and of runs.py, as the host sees it.

export type * from "../../../../acpq/flows/javascript/types.d.mts";

export interface Blob {
  owner: string;
  digest: string;
  size: number;
}

/** JSON text, or the place where long JSON text is kept. */
export type Value = string | Blob;

export interface EarlierStep {
  node: string;
  outcome: string;
  started: number;
  ended: number;
  output: Value | null;
  error: string | null;
  prompt: Value | null;
  reply: Value | null;
  agent: string | null;
}

export interface Request {
  action: "call" | "parse";
  node: string;
  argument: unknown;
  run: string;
  input: Value;
  /** The steps that the host has not been told of. */
  steps: EarlierStep[];
  /** The saved state of the module, if the host does not have it already. */
  saved: Value | null;
}

export interface Failure {
  code: string;
  message: string;
  detail?: string;
}

/** Something that holds a value from one step to the next. */
export interface Variable {
  name: string;
  read: () => unknown;
  /** Absent if only the flow's own code can assign to it. */
  write?: (value: unknown) => void;
}

export type Encoded = string | number | boolean | null | Tagged;

export interface Tagged {
  is: string;
  id?: string;
  text?: string;
  class?: string;
  items?: Encoded[];
  fields?: [string, Encoded][];
}

export interface SavedVariable {
  value?: Encoded;
  /** In place of the value, if no step has changed it and it is not fit to be stored. */
  digest?: string;
  changed?: true;
  /** The value mentions this working directory. */
  cwd?: string;
}

export interface SavedState {
  /** The digest of the code. */
  code: string;
  variables: Record<string, SavedVariable>;
  /** Why the state cannot be put back, if it cannot. */
  lost?: string;
}
