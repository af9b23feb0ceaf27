// @ts-nocheck
// The pieces that several views share.

import { h } from "./dom.js";
import { showDialog, state } from "./state.js";
import { agentName, ago, costText, count, lastPart, now, seconds, sentence, span } from "./words.js";

// Each tone has a sign too, so that nothing hangs on colour alone.
const SIGNS = { good: "✓", bad: "✕", live: "●", ask: "!", idle: "○" };
const TONES = {
  good: ["ok", "completed", "active", "serving"],
  bad: ["failed", "timed_out", "lost"],
  live: ["running", "checking", "in_progress"],
  ask: ["waiting", "paused", "draining"],
};

export const toneOf = (status) => Object.keys(TONES).find((t) => TONES[t].includes(status)) ?? "idle";
const LEVEL_TONES = { problem: "bad", warning: "ask" };
/** A condition that is not well overrides the status, so that nothing looks well when it is not. */
const shownTone = (status, condition) => LEVEL_TONES[condition?.level] ?? toneOf(status);
export const statusWord = (status) => sentence(status.replace("_", " "));
export const runLink = (id) => `#/runs/${encodeURIComponent(id)}`;
export const empty = (...words) => h("p.empty", words);
export const loading = () => h("p.empty.loading", { role: "status" }, "Loading…");
export const dotted = (...facts) => facts.filter(Boolean).join(" · ");

export function sign(status, condition) {
  const [tone, word] = [shownTone(status, condition), statusWord(status)];
  return h("span.sign", { class: tone, role: "img", "aria-label": word, title: word }, SIGNS[tone]);
}

export const badge = (status, condition) => h("span.badge", { class: shownTone(status, condition) }, statusWord(status));

/**
 * Messages put commands between backticks.
 * @param {string} text
 */
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const findingLines = ({ findings }) =>
  findings.map(({ code, level, title, message }) =>
    h("span.error", { class: level },
      withCode(["failed", "branches_failed"].includes(code) ? message : `${sentence(title)}: ${message}`)));

/** Of a run or a tick. "Completed" alone would pass for a plain success. */
export function failedBranches({ status, outcome, failedBranches: n }) {
  return (status ?? outcome) === "completed" && n > 0 && `${n.toLocaleString()} ${n === 1 ? "branch" : "branches"} failed`;
}

export function card(title, aside, ...body) {
  const head = h("header", h("h2", title), h("div.aside", aside));
  return h("section.card", { key: title, "aria-label": title }, head, body);
}

/** It stays focusable while its action is under way. A double click's second half may land on its successor, and is ignored. */
export function button(label, onclick, { busy, look } = {}) {
  const isBusy = state.busy.has(busy);
  const props = { key: label, type: "button", class: look, onclick: (event) => (busy && event.detail > 1) || onclick(event) };
  return h("button", { ...props, "aria-disabled": isBusy && "true" }, label);
}

export function choice(label, options, chosen, choose) {
  const one = (name) =>
    h("button", { "aria-pressed": String(name === chosen), onclick: () => choose(name) }, name);
  return h("div.choice", { role: "group", "aria-label": label }, options.map(one));
}

export function confirm(title, words, label, proceed) {
  const yes = () => {
    showDialog(null);
    proceed();
  };
  const no = button("Go back", () => showDialog(null));
  const buttons = h("div.buttons.end", no, button(label, yes, { look: "primary" }));
  showDialog(() => [h("h2", title), h("p", words), buttons]);
}

export const lengthOf = (run) => span((seconds(run.endedAt) ?? now()) - seconds(run.createdAt));

export function runRows(runs) {
  const row = (run) => {
    const steps = run.stepCount > 1 && count(run.stepCount, "step");
    const isPlain = ["completed", "failed", "running"].includes(run.status);
    const facts = dotted(!isPlain && statusWord(run.status), run.runId, agentName(run.agent), run.owner,
      run.cwd && lastPart(run.cwd), steps, run.hasChanges && "has changes");
    return h("a.row", { key: run.runId, href: runLink(run.runId) },
      sign(run.status, run.condition),
      h("span.what",
        h("strong", run.name || run.kind),
        findingLines(run.condition),
        h("small", facts)),
      h("span.when",
        h("span", run.endedAt ? ago(run.endedAt) : lengthOf(run)),
        h("small", run.usage.cost ? costText(run.usage) : null)));
  };
  return h("div.rows", runs.map(row));
}

export function patchView(patch) {
  const kindOf = (line) => {
    if (/^(diff |index |--- (a\/|\/dev)|\+\+\+ (b\/|\/dev)|new file|deleted file)/.test(line)) return "file";
    return { "+": "added", "-": "removed", "@": "hunk" }[line[0]];
  };
  const lines = patch.trimEnd().split("\n").map((line) => h("span", { class: kindOf(line) }, `${line}\n`));
  return h("pre.patch", { tabindex: 0 }, h("code", lines));
}
