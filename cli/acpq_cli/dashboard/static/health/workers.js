// Workers: their slots, how those that are gone left, and what became of their steps.

/** @import { Worker, WorkerStep } from "./types.js" */

import { h } from "../dom.js";
import { badge, button, dotted, empty, loading, runLink } from "../parts.js";
import { get } from "../server.js";
import { redraw } from "../state.js";
import { ago, clock, count, now, seconds, span } from "../words.js";
import { findingRows } from "./findings.js";

const PAGE = 40;
const SLOTS_DRAWN = 64;
/** @type {Record<string, string>} */
const OUTCOMES = { ok: "finished here", lost: "was lost", failed: "failed here" };
/** @type {Record<string, string>} */
const RUN_STATES = { running: "goes on", queued: "is queued", waiting: "waits" };

export function workersPage() {
  const search = { words: "", limit: PAGE };
  /** @type {{ workers: Worker[], total: number } | null} */
  let found = null;
  /** @type {Record<string, number>} */
  let counts = {};
  let latest = 0;

  /** @param {Partial<typeof search>} change */
  async function find(change) {
    const ours = ++latest;
    // The banner tells of an outage.
    const answer = await get("workers", Object.assign(search, change)).catch(() => found);
    if (ours === latest) found = answer;
    redraw();
  }

  /**
   * @param {string} topic
   * @param {{ workers: { counts: Record<string, number> } }} fleet
   */
  function hear(topic, fleet) {
    if (topic === "fleet") counts = fleet.workers.counts;
    // The link's pulse brings changes that leave the counts as they were.
    if (topic === "fleet" || topic === "link") find({});
  }

  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => find({ words: target.value, limit: PAGE });
  const more = () => find({ limit: search.limit + 2 * PAGE });
  const placeholder = "Name, id, state or place";

  function view() {
    const totals = Object.entries(counts).map(([label, n]) => `${n.toLocaleString()} ${label}`);
    const none = search.words ? "No worker matches." : "No worker has reported.";
    return [
      h(
        "div.heading",
        h("h1", "Workers"),
        h("span.quiet", dotted(...totals.sort())),
        h("input", { type: "search", "aria-label": "Search workers", placeholder, oninput }),
      ),
      !found && loading(),
      found?.total === 0 && h("section.card", empty(none)),
      found && h("div.pair", found.workers.map(workerCard)),
      found && found.total > found.workers.length && h("div.more", button("Show more", more)),
    ];
  }

  return { title: "Workers", view, hear };
}

/** @param {Worker} worker */
function workerCard(worker) {
  const { condition, lastSeen } = worker;
  const isGone = worker.state === "gone";
  const age = !isGone && `up ${span(now() - seconds(worker.startedAt))}`;
  return h(
    "section.card",
    { key: worker.id, "aria-label": worker.name },
    h("header", h("h2", worker.name), badge(condition.label, condition)),
    findingRows(condition.findings),
    h(
      "div.inside",
      !isGone && slots(worker),
      isGone && !condition.findings.length && h("p", `Left ${clock(lastSeen)} (${ago(lastSeen)})`),
      worker.lastSteps.map(stepFate),
      h("p.quiet", `${isGone ? "Served" : "Serves"} ${worker.places.join(", ")}`),
      h("p.quiet", dotted(worker.id, `acpq ${worker.version}`, `pid ${worker.pid}`, age)),
    ),
  );
}

/** @param {Worker} worker */
function slots({ busy, slots: total }) {
  const drawn = Math.min(total, SLOTS_DRAWN);
  const marks = Array.from({ length: drawn }, (_, index) =>
    h("span", { class: index < (busy * drawn) / total && "live" }),
  );
  return [
    h("p", h("strong", `${busy} of ${count(total, "slot")} busy`)),
    h("div.marks.slots", marks),
  ];
}

/** @param {WorkerStep} step */
function stepFate({ runId, name, outcome, runStatus }) {
  const step = OUTCOMES[outcome] ?? `ended as ${outcome.replace("_", " ")}`;
  const run = RUN_STATES[runStatus] ?? `has ended as ${runStatus.replace("_", " ")}`;
  const link = h("a", { href: runLink(runId) }, name || runId);
  return h("p.fate", "A step of ", link, ` ${step}; the run ${run}.`);
}
