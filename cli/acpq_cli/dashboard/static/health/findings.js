// What the server has found to be not well. The page itself judges nothing.

/** @import { Finding } from "./types.js" */

import { h } from "../dom.js";
import { card, dotted, runLink, sign, withCode } from "../parts.js";
import { ago, clock, count, now, seconds, sentence, span, until } from "../words.js";

const SHOWN = 20;
const PAGES = { cluster: null, run: null, loop: "#/loops", worker: "#/workers" };

/**
 * The overview's card for the findings of one level.
 * @param {string} title
 * @param {Finding[]} findings
 * @param {Finding["level"]} level
 */
export function findingsCard(title, findings, level) {
  // Questions have a card of their own, on which they can be answered.
  const chosen = findings.filter((each) => each.level === level && each.code !== "needs_answer");
  if (!chosen.length) return null;
  const left = chosen.length - SHOWN;
  const command = h("code", "acpq cluster status");
  const more = left > 0 && h("p.empty", command, ` lists ${count(left, "other")}.`);
  const rows = chosen.slice(0, SHOWN).map((finding) => findingRow(finding, subjectOf(finding)));
  const view = card(title, chosen.length, rows, more);
  view.props.class += ` findings ${level}`;
  return view;
}

/**
 * The findings of a loop, a run or a worker, on its own card or page.
 * @param {Finding[]} findings
 */
export const findingRows = (findings) => findings.map((finding) => findingRow(finding, null));

/**
 * The banner for what stops all work.
 * @param {Finding[]} outages
 */
export function outageBanner(outages) {
  const line = (/** @type {Finding} */ { code, title, message }) =>
    h("p", { key: code }, h("strong", `${sentence(title)}: `), withCode(`${message}.`));
  return h("div.outage", { key: "outage", role: "alert" }, outages.map(line));
}

/**
 * @param {Finding} finding
 * @param {unknown} subject
 */
function findingRow(finding, subject) {
  const { code, level, since, runId, output } = finding;
  const times = dotted(
    since && `Since ${clock(since)} (${span(now() - seconds(since))})`,
    finding.lastAt && `Last ${clock(finding.lastAt)} (${ago(finding.lastAt)})`,
    finding.until && `Next try ${clock(finding.until)} (${until(finding.until)})`,
  );
  return h(
    "div.finding",
    { key: `${code} ${finding.name}`, class: level },
    sign(level, { level }),
    h(
      "div",
      h("p", h("strong", sentence(finding.title)), subject && [" · ", subject]),
      h("p", withCode(sentence(finding.message))),
      output && h("pre", { tabindex: 0, "aria-label": "The command's output" }, output),
      h("small", times, times && runId && " · ", runId && openRun(runId)),
    ),
  );
}

/** @param {string} runId */
const openRun = (runId) => h("a", { href: runLink(runId) }, "Open the run");

/** @param {Finding} finding */
function subjectOf({ subject, name }) {
  const href = PAGES[subject];
  return href ? h("a", { href }, name ? `${subject} ${name}` : `${subject}s`) : null;
}
