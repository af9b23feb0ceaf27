// What the server sends about conditions, workers and money.

export interface Finding {
  code: string;
  level: "warning" | "problem";
  title: string;
  message: string;
  subject: "cluster" | "loop" | "run" | "worker";
  name: string | null;
  since: string | null;
  lastAt: string | null;
  until: string | null;
  runId: string | null;
  output: string | null;
}

export interface Condition {
  level: "ok" | "warning" | "problem";
  label: string;
  findings: Finding[];
}

export interface WorkerStep {
  runId: string;
  name: string;
  outcome: string;
  runStatus: string;
}

export interface Worker {
  id: string;
  name: string;
  state: "serving" | "draining" | "gone";
  slots: number;
  busy: number;
  places: string[];
  version: string;
  pid: number;
  startedAt: string;
  lastSeen: string;
  lastSteps: WorkerStep[];
  condition: Condition;
}

export interface Usage {
  cost?: number;
  estimatedCost?: number;
  turnsWithoutCost?: number;
}

export type Grouping = "loop" | "agent" | "owner";

export interface CostReport {
  total: Usage;
  rows: { key: string; usage: Usage }[];
}

export interface CeilingUse {
  ceiling: {
    period: "daily" | "monthly";
    amount: number;
    agent: string | null;
    owner: string | null;
    timeZone: string;
    usage: Usage;
    resetsAt: string;
  };
  isSpent: boolean;
  isNear: boolean;
}

export interface Spending {
  today: Record<Grouping, CostReport>;
  month: Record<Grouping, CostReport>;
  ceilings: CeilingUse[];
  timeZone: string;
}
