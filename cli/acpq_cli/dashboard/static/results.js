// What a run has left: changed files, and outputs.

import { h } from "./dom.js";
import { card, dotted, empty, loading, patchView } from "./parts.js";
import { reviewLink } from "./review/changes.js";
import { get } from "./server.js";
import { redraw } from "./state.js";
import { asText, count, sentence } from "./words.js";

const PAUSE_MS = 3000;
const LONGEST = 20000;

export function results(runId) {
  const path = `runs/${encodeURIComponent(runId)}`;
  const patches = new Map(); // views of those that are open, by item
  let report = null;
  let readAt = null;
  let isResting = false;

  async function read(stamp) {
    isResting = true;
    try {
      [report, readAt] = [await get(path), stamp];
      for (const item of patches.keys()) readPatch(item);
      redraw();
    } catch {
      // The banner tells of an outage, and a later drawing tries again.
    }
    setTimeout(() => (isResting = false), PAUSE_MS);
  }

  async function readPatch(item) {
    const view = await get(`${path}/diff`, item ? { item } : {}).then(
      ({ patch, isCut }) => [patchView(patch), isCut && empty("There is more: see ", h("code", `acpq runs diff ${runId}`))],
      (error) => empty(sentence(error.message)));
    if (patches.has(item)) patches.set(item, view);
    redraw();
  }

  function worktree({ item, files, applied, pushed, discarded }) {
    const ontoggle = ({ target }) => {
      if (!target.open) return patches.delete(item);
      patches.set(item, loading());
      return readPatch(item);
    };
    const names = files.slice(0, 20).join(", ") + (files.length > 20 ? ", …" : "");
    const state = (applied && "applied") || (pushed && `pushed to ${pushed}`) || (discarded && "discarded");
    return h("details", { key: item, ontoggle },
      h("summary", h("strong", dotted(item, count(files.length, "file"), state)), " ", h("small", names)),
      patches.get(item));
  }

  function value([name, content]) {
    const text = asText(content);
    return h("details", { key: name }, h("summary", name),
      h("pre.value", { tabindex: 0 }, text.length > LONGEST ? `${text.slice(0, LONGEST)}…` : text));
  }

  return (run, files) => {
    const stamp = `${run.status} ${run.stepCount}`;
    if ((run.hasChanges || (run.endedAt && run.kind === "flow")) && stamp !== readAt && !isResting) read(stamp);
    const trees = report?.worktrees.filter((tree) => tree.hasChanges) ?? [];
    const which = trees.length > 1 && trees.every((tree) => tree.item) ? " --item ITEM" : "";
    const outputs = run.kind === "flow" && run.endedAt ? Object.entries(report?.outputs ?? {}) : [];
    const short = (file) => (file.startsWith(`${run.cwd}/`) ? file.slice(run.cwd.length + 1) : file);
    return [
      trees.length > 0 && card("Changed files", [h("code", `acpq runs apply ${run.runId}${which}`),
        !run.sessionId && [" · ", h("a", { href: reviewLink(run.runId) }, "Review")]], trees.map(worktree)),
      !run.hasChanges && files.length > 0 &&
        card("Changed files", "As the agent's tools report", h("pre.value", files.map(short).join("\n"))),
      outputs.length > 0 && card("Outputs", null, outputs.map(value)),
    ];
  };
}
