// All runs, to search.

import { h } from "./dom.js";
import { button, card, choice, empty, loading, runRows } from "./parts.js";
import { get } from "./server.js";
import { redraw, tell } from "./state.js";
import { count, sentence } from "./words.js";

const PAGE = 50;
const REREAD_MS = 500;
const FILTERS = {
  All: "",
  Active: "queued running waiting",
  Failed: "failed timed_out",
  Completed: "completed",
  Cancelled: "cancelled",
};

export function runsPage(named) {
  const search = { filter: Object.hasOwn(FILTERS, sentence(named)) ? sentence(named) : "All", words: "", limit: PAGE };
  let found = null;
  let latest = 0;

  async function find(change) {
    const { filter, words, limit } = Object.assign(search, change);
    const ours = ++latest;
    try {
      const answer = await get("runs", { status: FILTERS[filter], words, limit });
      if (ours === latest) found = answer;
      if (!answer.isComplete) setTimeout(() => ours === latest && location.hash.startsWith("#/runs") && find(), REREAD_MS);
      redraw();
    } catch (error) {
      if (change) tell(error.message, true);
    }
  }

  function choose(filter) {
    history.replaceState(null, "", `#/runs?${filter.toLowerCase()}`);
    find({ filter, limit: PAGE });
  }

  const oninput = (event) => find({ words: event.target.value, limit: PAGE });
  const more = () => find({ limit: search.limit + 2 * PAGE });
  const view = () => [
    h("div.heading",
      h("h1", "Runs"),
      h("input", { type: "search", "aria-label": "Search runs", placeholder: "Prompt, branch key, owner, id…", oninput }),
      choice("Status", Object.keys(FILTERS), search.filter, choose)),
    found && !found.isComplete && h("p.notice.idle", "Older runs are still being read."),
    !found ? loading() : card("Newest first", count(found.total, "run"),
      found.total ? runRows(found.runs) : empty("No run matches."),
      found.total > found.runs.length && h("div.more", button("Show more", more))),
  ];
  return { title: "Runs", view, hear: (topic) => topic === "fleet" && find() };
}
