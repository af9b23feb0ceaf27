// A loop's items, in columns by where they stand.

import { h } from "./dom.js";
import { dotted, runLink, statusWord } from "./parts.js";

const LISTED = 50; // in each column
const COLUMNS = ["Waiting", "Working", "Needs you", "Pull request open", "Failed", "Done"];
const BY_STATE = {
  waiting: "Waiting",
  queued: "Working",
  running: "Working",
  needs_you: "Needs you",
  failed: "Failed",
  timed_out: "Failed",
  cancelled: "Failed",
};

function columnOf({ state, links }) {
  return BY_STATE[state] ?? (state === "completed" && links.pull_request ? "Pull request open" : "Done");
}

export function board(items) {
  const column = (name) => {
    const own = items.filter((item) => columnOf(item) === name);
    if (name === "Done") own.reverse();
    return h("section", { key: name, "aria-label": name },
      h("h3", name, " ", h("small", own.length)),
      own.slice(0, LISTED).map(itemCard),
      own.length > LISTED && h("small", `and ${own.length - LISTED} more`));
  };
  return h("div.board", COLUMNS.map(column));
}

function itemCard(item) {
  const title = dotted(item.key, item.title);
  // The links come from a command's output, and another scheme could run script.
  const links = Object.entries(item.links).filter(([, url]) => /^https?:\/\//i.test(url));
  const isPlain = ["waiting", "running", "needs_you", "completed", "failed"].includes(item.state);
  return h("article", { key: item.key },
    item.runId ? h("a", { href: runLink(item.runId) }, title) : h("span", title),
    h("small", dotted(!isPlain && statusWord(item.state), item.message)),
    links.map(([name, href]) => h("small", h("a", { href, target: "_blank", rel: "noreferrer" }, statusWord(name)))));
}
