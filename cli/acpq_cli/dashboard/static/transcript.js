// One step's transcript. It follows the end until the reader scrolls up, and reads back on demand.

import { h } from "./dom.js";
import { button, empty, loading, patchView, sign } from "./parts.js";
import { markdown } from "./review/markup.js";
import { get } from "./server.js";
import { redraw } from "./state.js";
import { sentence } from "./words.js";

const NEAR = 40;
const KEPT = 600;
const LABELS = { prompt: "Prompt", message: "Agent", thought: "Thinking", log: "Log", plan: "Plan", output: "Output", error: "Error" };

export function transcript(runId, index) {
  let blocks = null; // a run of neighbours that reaches the end
  let version = 0;
  let stepVersion = 0;
  let isReading = false;
  let isFollowing = true;
  let fromBottom = null; // the place to keep while earlier blocks come in
  let problem = null;
  const views = new WeakMap();

  async function read(query, take) {
    if (isReading) return;
    isReading = true;
    try {
      take(await get(`runs/${encodeURIComponent(runId)}/steps/${index}`, query));
      problem = null;
      redraw();
    } catch (error) {
      problem = error.message; // The next drawing tries again.
    } finally {
      isReading = false;
    }
  }

  function catchUp(wanted) {
    read({ since: version }, (page) => {
      blocks ??= [];
      for (const block of page.blocks) {
        const at = block.index - (blocks[0]?.index ?? Infinity);
        if (!blocks.length || at > blocks.length) blocks = [block];
        else if (at >= 0) blocks[at] = block;
      }
      if (isFollowing) blocks = blocks.slice(-KEPT);
      [version, stepVersion] = [page.version, wanted];
    });
  }

  function readBack() {
    read({ before: blocks[0].index }, (page) => {
      const { scrollHeight, scrollTop } = document.querySelector(".transcript");
      [fromBottom, isFollowing] = [scrollHeight - scrollTop, false];
      blocks = [...page.blocks, ...blocks];
    });
  }

  function onscroll({ target }) {
    isFollowing = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR;
    if (target.scrollTop < NEAR && blocks?.[0]?.index) readBack();
  }

  function drawn(block, at) {
    if (!views.has(block)) views.set(block, blockView(block, blocks[at - 1]?.kind === block.kind));
    return views.get(block);
  }

  return {
    index,
    view(step) {
      if (step.version !== stepVersion) catchUp(step.version);
      return h("div.transcript", { key: index, tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Transcript", onscroll },
        !blocks && (problem ? empty(sentence(problem)) : loading()),
        blocks?.length === 0 && empty(step.ended ? "This step said nothing." : "Nothing yet."),
        blocks?.[0]?.index > 0 && h("div.more", { key: "more" }, button("Show earlier", readBack)),
        blocks?.map(drawn));
    },
    settle() {
      const pane = document.querySelector(".transcript");
      if (pane && fromBottom !== null) pane.scrollTop = pane.scrollHeight - fromBottom;
      else if (pane && isFollowing) pane.scrollTop = pane.scrollHeight;
      fromBottom = null;
    },
  };
}

function blockView({ kind, index, text, title, status, diffs = [], markup }, goesOn) {
  if (kind !== "tool") {
    const isLabelled = !goesOn && LABELS[kind];
    return h("div.block", { key: index, class: `is-${kind}` }, isLabelled && h("h3", LABELS[kind]),
      markup ? markdown(markup) : h("pre", text));
  }
  return h("details.tool", { key: index, open: diffs.length > 0 || status === "failed" },
    h("summary", sign(status), h("span", title)),
    diffs.map((diff) => [h("p.path", diff.path), patchView(diff.patch)]),
    (text || !diffs.length) && h("pre", text ?? "No output."));
}
