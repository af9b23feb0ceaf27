// What the server sends for the New run form and for a role loop.

export interface Choices {
  cwd: string;
  agent: string;
  agents: string[];
  presets: string[];
}

export interface Verdict {
  by: string;
  text: string;
  is_good: boolean | null;
  lines: string[];
}

export interface Iteration {
  number: number;
  preset: string;
  role: string;
  event: string;
  step: number;
  emitted: string | null;
  payload: string;
  outcome: string;
  verdicts: Verdict[];
}

export interface Task {
  id: string;
  text: string;
  priority?: string;
  soft?: boolean;
  done?: boolean;
}

export interface RoleLoop {
  name: string;
  limit: number;
  iterations: Iteration[];
  earlier: number;
  tasks: Task[];
  ending: string;
}

export interface Guidance {
  text: string;
  is_delivered: boolean | null;
  iteration: number | null;
}

export interface Step {
  index: number;
  state: string;
}

export interface StepChoice {
  steps: Step[];
  chosen: Step | undefined;
  choose: (step: Step) => void;
  isOver: boolean;
}
