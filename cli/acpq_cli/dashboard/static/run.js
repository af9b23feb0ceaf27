// One run: its graph, timeline, transcripts and results, and what can be done to it.

import { approvalsCard } from "./approvals.js";
import { h } from "./dom.js";
import { graphView } from "./graph.js";
import { findingRows } from "./health/findings.js";
import { badge, button, card, confirm, dotted, empty, failedBranches, lengthOf, loading, runLink, toneOf } from "./parts.js";
import { results } from "./results.js";
import { guidanceCard, iterationsCard, tasksCard } from "./runs/role-loop.js";
import { post } from "./server.js";
import { act, redraw } from "./state.js";
import { inWalkingOrder, stepName, timeline } from "./timeline.js";
import { transcript } from "./transcript.js";
import { agentName, clock, costText, count, now, seconds, sentence } from "./words.js";

const SPEAKERS = ["acp", "prompt", "decision"];
const COMMANDS = ["shell", "action"];
const CARD_EDGES = 34;

export function runPage(runId) {
  const [steps, timelineView, resultsView] = [[], timeline(), results(runId)];
  let facts = null;
  let ordered = [];
  let visits = new Map();
  let pinned = null; // the index of the step that the reader chose
  let shown = null;

  function hear(topic, data) {
    if (topic === "run") facts = data;
    if (topic !== "steps") return;
    for (const step of data) steps[step.index] = step;
    ordered = inWalkingOrder(steps.filter((step) => step.node !== "loop.route" || step.state !== "ok" || step.activity));
    visits = visitsOf(steps);
  }

  function choose(step) {
    pinned = step.index;
    redraw();
  }

  /** Unless the reader has chosen: a step for as long as it runs, and then the next of interest. */
  function chosenStep() {
    if (pinned !== null) return steps[pinned];
    const graphOf = (step) => facts.graphs.find((graph) => graph.key === step.graph) ?? facts.graphs[0];
    const speaks = (step) => SPEAKERS.includes(graphOf(step).nodes[step.node]);
    const isParent = (step) => ["subflow", "preset"].includes(graphOf(step).nodes[step.node]);
    if (steps[shown?.index]?.state === "running" && !isParent(steps[shown.index])) return steps[shown.index];
    const isBad = toneOf(facts.run.status) === "bad";
    return (
      (isBad && steps.findLast((step) => toneOf(step.state) === "bad")) ||
      steps.find((step) => step.state === "running" && speaks(step)) ||
      steps.find((step) => step.state === "running" && COMMANDS.includes(graphOf(step).nodes[step.node])) ||
      steps.find((step) => step.state === "waiting") ||
      steps.findLast((step) => step.started && speaks(step)) ||
      steps.at(-1)
    );
  }

  function graphCard(chosen) {
    const room = document.querySelector(".heading")?.clientWidth ?? innerWidth - 64;
    return card("Graph", null, facts.graphs.map((graph, number) => {
      const key = number ? graph.key : "";
      const visited = visits.get(key) ?? new Map();
      // A role loop has many steps of its own that it seldom takes.
      const isDrawn = ([name]) => visited.has(name) || name === graph.start || !/(^|\/)loop\./.test(name);
      const nodes = Object.fromEntries(Object.entries(graph.nodes).filter(isDrawn));
      const node = chosen?.graph === key && chosen.node;
      return [number > 0 && h("h3.subflow", `Subflow ${graph.name}`),
        graphView({ ...graph, nodes }, visited, room - CARD_EDGES, node, choose)];
    }));
  }

  function roleLoops(chosen) {
    const guidance = facts.run.kind === "preset" && guidanceCard(facts.run, facts.guidance);
    // The form keeps its place when the first iteration arrives, or it would lose what was typed.
    const loops = guidance && !facts.roleLoops.length ? [null] : facts.roleLoops;
    return loops.map((loop) =>
      h("div.pair.role-loop", { key: guidance ? "preset" : `loop ${loop.name}` },
        loop && iterationsCard(loop, { steps, chosen, choose, isOver: Boolean(facts.run.endedAt) }),
        h("div.stack", { key: "notes" }, guidance, loop && tasksCard(loop))));
  }

  function view() {
    if (!facts) return loading();
    if (facts.missing) {
      return h("section.welcome", h("h1", "Cannot show this run"), h("p", sentence(facts.missing)),
        h("a", { href: "#/runs" }, "See all runs"));
    }
    const [{ run }, chosen] = [facts, chosenStep()];
    if (chosen && shown?.index !== chosen.index) shown = transcript(runId, chosen.index);
    const hasGraph = ["flow", "preset"].includes(run.kind);
    const hasTimeline = hasGraph || steps.length > 1;
    const about = chosen && dotted(stepName(chosen), chosen.worker, chosen.cost && costText(chosen));
    return [
      heading(facts),
      approvalsCard(facts.approvals),
      roleLoops(chosen),
      run.kind === "flow" && graphCard(chosen),
      h("div", { key: "steps", class: hasTimeline ? "pair lopsided" : "stack" },
        hasTimeline && card("Timeline", count(ordered.length, "step"),
          timelineView(ordered, seconds(run.createdAt), seconds(run.endedAt) ?? now(), chosen, choose)),
        card("Transcript", about, chosen ? shown.view(chosen) : empty("No step has begun."))),
      run.kind === "preset" && graphCard(chosen),
      resultsView(run, facts.files),
    ];
  }

  return {
    get title() {
      return facts?.run?.name ?? "Run";
    },
    query: { run: runId },
    needsFleet: false,
    hear,
    view,
    settle: () => shown?.settle(),
  };
}

/** By graph, then node, then branch: the latest attempt. */
function visitsOf(steps) {
  const inside = (map, key) => map.get(key) ?? map.set(key, new Map()).get(key);
  const graphs = new Map();
  for (const step of steps) inside(inside(graphs, step.graph), step.node).set(step.branch, step);
  return graphs;
}

function heading({ run, retriedAs, waiting }) {
  const { runId, usage } = run;
  const cancel = () => confirm("Cancel this run?",
    "Its agents are stopped. A retry keeps the steps that have finished.", "Cancel the run",
    () => act(runId, async () => ((await post(`runs/${runId}/cancel`)).changed ? "Cancelling" : "It had ended")));
  const retry = () => confirm("Retry this run?",
    "A new run keeps the steps that finished. The others run again, and are paid for again.", "Retry the run",
    () => act(runId, async () => {
      const started = await post(`runs/${runId}/retry`);
      location.hash = runLink(started.runId);
      return ["Retrying", ...started.differences].join("; ");
    }));
  const fact = (name, value, title) => h("div", h("dt", name), h("dd", { title }, value));
  return [
    h("div.heading", h("h1", run.name), badge(run.status, run.condition),
      failedBranches(run) && h("span.badge", { class: "bad" }, failedBranches(run)),
      h("div.buttons",
        !run.endedAt && button("Cancel", cancel, { busy: runId }),
        run.endedAt && (run.status !== "completed" || failedBranches(run)) && !retriedAs && button("Retry", retry, { busy: runId, look: "primary" }))),
    h("dl.facts",
      fact("Run", h("code", runId)),
      fact("Agent", agentName(run.agent), run.agent),
      run.owner && fact("Owner", run.owner),
      fact("Started", clock(run.createdAt)),
      fact("Time", lengthOf(run)),
      fact("Cost", typeof usage.cost === "number" || usage.turnsWithoutCost ? costText(usage) : "None"),
      usage.totalTokens > 0 && fact("Tokens", usage.totalTokens.toLocaleString()),
      run.cwd && fact("Directory", run.cwd),
      run.retryOf && fact("Retry of", h("a", { href: runLink(run.retryOf) }, run.retryOf)),
      retriedAs && fact("Retried as", h("a", { href: runLink(retriedAs) }, retriedAs))),
    waiting.map((reason) => h("p.notice", { key: reason }, `Waiting${reason.startsWith("for ") ? "" : ":"} ${reason}`)),
    // The notices give the other findings.
    !run.endedAt && run.condition.findings.some((finding) => finding.since) &&
      h("section.card", { key: "findings" }, findingRows(run.condition.findings.filter((finding) => finding.since))),
    run.error && h("div.notice", { key: "error", class: toneOf(run.status) },
      h("pre", run.error), run.failure.detail && h("pre.detail", run.failure.detail)),
  ];
}
