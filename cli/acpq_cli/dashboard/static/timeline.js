// Every attempt on a time axis, a branch's steps together. Only the rows in sight are drawn.

import { h } from "./dom.js";
import { dotted, sign, toneOf } from "./parts.js";
import { redraw } from "./state.js";
import { exactSpan, now } from "./words.js";

const ROW = 36;
const ROWS_DRAWN = 40;

export const stepName = (step) =>
  dotted(step.node, step.item || (step.branch && `branch ${step.branch}`), step.attempt > 1 && `attempt ${step.attempt}`);

/** In the order in which they would run one at a time. */
export function inWalkingOrder(steps) {
  const pathOf = (step) => [...(step.branch ? step.branch.split(/[./]/).map(Number) : []), step.ordinal];
  const compare = ([a], [b]) => {
    const at = a.findIndex((number, index) => number !== b[index]);
    return at < 0 || at >= b.length ? a.length - b.length : a[at] - b[at];
  };
  return steps.map((step) => [pathOf(step), step]).sort(compare).map(([, step]) => step);
}

export function timeline() {
  let top = 0;

  function onscroll({ target }) {
    top = target.scrollTop;
    redraw();
  }

  return (steps, began, ended, chosen, choose) => {
    const share = (length) => `${Math.max((100 * length) / (ended - began || 1), 0)}%`;
    const bar = (look, from, to) =>
      h("span", { class: look, style: { left: share(from - began), width: share(to - from) } });
    const first = Math.max(Math.floor(top / ROW) - 10, 0);

    function onkeydown(event) {
      const at = steps.indexOf(chosen);
      const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: steps.length - 1 }[event.key];
      if (!steps[to]) return;
      event.preventDefault();
      const list = event.currentTarget;
      list.scrollTop = Math.min(Math.max(list.scrollTop, (to + 1) * ROW - list.clientHeight), to * ROW);
      choose(steps[to]);
    }

    function row(step, index) {
      const end = step.ended ?? now();
      const start = step.started ?? end;
      const depth = step.branch ? step.branch.split("/").length : 0;
      return h("div.step",
        { key: step.index, id: `step-${step.index}`, role: "option", "aria-selected": String(step === chosen),
          title: step.activity, style: { top: `${(first + index) * ROW}px` }, onclick: () => choose(step) },
        h("span.label", { style: { paddingLeft: `${Math.min(depth, 4) * 14}px` } },
          sign(step.state), h("span", stepName(step))),
        h("span.track", bar("queue", step.queued, start), step.started && bar(toneOf(step.state), start, end)),
        h("small", step.kept ? "kept" : step.started && exactSpan(end - start)));
    }

    const list = { role: "listbox", tabindex: 0, "aria-label": "Steps", onscroll, onkeydown };
    return h("div.timeline", { ...list, "aria-activedescendant": chosen && `step-${chosen.index}` },
      h("div", { style: { height: `${steps.length * ROW}px` } }, steps.slice(first, first + ROWS_DRAWN).map(row)));
  };
}
