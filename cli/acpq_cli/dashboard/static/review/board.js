// A loop's items, in columns by where they stand.

/** @import { Item } from "./types.js" */

import { h } from "../dom.js";
import { dotted, runLink, statusWord, withCode } from "../parts.js";
import { money } from "../words.js";
import { reviewLink } from "./changes.js";
import { outsideLinks } from "./markup.js";

const LISTED = 50; // in each column
const TONES = {
  Waiting: "idle",
  Working: "live",
  "Needs you": "ask",
  "Pull request open": "good",
  Failed: "bad",
  Done: "idle",
};
/** @type {Record<string, keyof typeof TONES>} */
const BY_STATE = {
  waiting: "Waiting",
  queued: "Working",
  running: "Working",
  needs_you: "Needs you",
  failed: "Failed",
  timed_out: "Failed",
  cancelled: "Failed",
};

/** @param {Item} item */
function columnOf({ state, links }) {
  const isOpen = state === "completed" && links.pull_request;
  return BY_STATE[state] ?? (isOpen ? "Pull request open" : "Done");
}

/** @param {Item[]} items */
export function board(items) {
  const columns = Object.entries(TONES).map(([name, tone]) => {
    const own = items.filter((item) => columnOf(item) === name);
    if (name === "Done") own.reverse();
    return h(
      "section",
      { key: name, "aria-label": name, class: own.length ? tone : "vacant" },
      h("h3", name, " ", h("small", own.length)),
      own.slice(0, LISTED).map(itemCard),
      own.length > LISTED && h("small", `and ${own.length - LISTED} more`),
    );
  });
  return h("div.board", columns);
}

/** @param {Item} item */
function itemCard({ key, title, state, runId, message, links, cost }) {
  const name = dotted(key, title);
  const isPlain = ["waiting", "running", "needs_you", "completed", "failed"].includes(state);
  const hasStopped = !["waiting", "queued", "running"].includes(state);
  return h(
    "article",
    { key },
    runId ? h("a.title", { href: runLink(runId) }, name) : h("span.title", name),
    h("small", withCode(dotted(cost > 0 && money(cost), !isPlain && statusWord(state), message))),
    outsideLinks(links),
    runId && hasStopped && h("a", { href: reviewLink(runId) }, "Review"),
  );
}
