// Scheduled loops, with their history and next firing.

import { h } from "./dom.js";
import { findingRows } from "./health/findings.js";
import { badge, button, dotted, empty, failedBranches, runLink, sign, statusWord, toneOf } from "./parts.js";
import { board } from "./review/board.js";
import { get, post } from "./server.js";
import { act, redraw, state, tell } from "./state.js";
import { agentName, clock, costText, count, until } from "./words.js";

const HISTORY = 100;
const PAST_ITEMS = 500;

const nameOf = (loop) => loop.name || loop.task;

function nextOf(loop) {
  if (loop.waitsForRun) return "after this run";
  return loop.nextFirings.length ? until(loop.nextFirings[0]) : null;
}

export function loopRows(loops) {
  const row = (loop) =>
    h("a.row", { key: loop.loopId, href: "#/loops" },
      sign(loop.condition.label, loop.condition),
      h("span.what",
        h("strong", nameOf(loop)),
        h("small", dotted(statusWord(loop.condition.label), loop.schedule, loop.owner))),
      h("span.when", nextOf(loop) ?? statusWord(loop.status)));
  return h("div.rows", loops.map(row));
}

export function loopsPage() {
  const histories = new Map(); // of the loops whose history is open

  async function read(id) {
    const ticks = await get(`loops/${id}/history`, { limit: HISTORY });
    if (histories.has(id)) histories.set(id, ticks);
    redraw();
  }

  const boards = new Map(); // by loop: its items, and the state of the loop when they were asked for

  function boardOf(loop) {
    if (!loop.itemCount) return null;
    const seen = JSON.stringify([loop.ticks, loop.itemCount, loop.itemsWaiting, loop.status, loop.underWay]);
    const known = boards.get(loop.loopId) ?? {};
    if (known.seen !== seen && !known.isReading) {
      boards.set(loop.loopId, Object.assign(known, { seen, isReading: true }));
      get(`loops/${loop.loopId}/items`, { limit: PAST_ITEMS })
        .then((items) => (known.items = items), (error) => tell(error.message, true))
        .finally(() => {
          known.isReading = false;
          redraw();
        });
    }
    return known.items && board(known.items);
  }

  function history(loop) {
    const ontoggle = ({ target }) => {
      if (!target.open) return histories.delete(loop.loopId);
      histories.set(loop.loopId, loop.history);
      return read(loop.loopId).catch((error) => tell(error.message, true));
    };
    const ticks = [...(histories.get(loop.loopId) ?? []), ...loop.underWay].reverse();
    return h("details", { ontoggle }, h("summary", "History"),
      ticks.length ? h("div.rows", ticks.map(tickRow)) : empty("It has not fired yet."));
  }

  const view = () => [
    h("div.heading", h("h1", "Loops")),
    state.fleet.loops.map((loop) => loopCard(loop, boardOf(loop), history(loop))),
    !state.fleet.loops.length && h("section.card",
      empty("No loops. Start one with ", h("code", 'acpq loop --interval 1h --detach "…"'))),
  ];
  // The banner tells of an outage.
  const hear = (topic) => topic === "fleet" && Promise.allSettled([...histories.keys()].map(read));
  return { title: "Loops", view, hear };
}

function loopCard(loop, items, history) {
  const steer = (label, words) => {
    const work = () => post(`loops/${loop.loopId}/${label.toLowerCase()}`).then(words);
    return button(label, () => act(loop.loopId, work), { busy: loop.loopId });
  };
  const triggered = (tick) =>
    tick.outcome === "skipped" ? `Skipped: ${tick.message ?? tick.reason}` : "Triggered";
  const fact = (name, value, note) => h("div", h("dt", name), h("dd", value, h("small", note)));
  const mark = (tick) => {
    const title = dotted(`Tick ${tick.tick}: ${statusWord(tick.outcome)}`, failedBranches(tick));
    const props = { class: failedBranches(tick) ? "ask" : toneOf(tick.outcome), title, "aria-label": title };
    return tick.runId ? h("a", { ...props, href: runLink(tick.runId) }) : h("span", props);
  };
  return h("section.card.loop", { key: loop.loopId, "aria-label": nameOf(loop) },
    h("header",
      h("h2", nameOf(loop)),
      badge(loop.condition.label, loop.condition),
      !loop.endedAt && h("div.aside.buttons",
        loop.status === "paused" ? steer("Resume", () => "Resumed") : steer("Pause", () => "Paused"),
        steer("Trigger", triggered))),
    findingRows(loop.condition.findings),
    h("div.inside",
      h("p.quiet", dotted(loop.name && loop.task, agentName(loop.agent), loop.owner, loop.cwd)),
      loop.endedAt && h("p.notice", loop.error ?? loop.message),
      h("dl.facts",
        fact("Next firing", nextOf(loop) ?? "None", nextOf(loop) && !loop.waitsForRun && clock(loop.nextFirings[0])),
        fact("Schedule", loop.schedule, loop.timeZone),
        fact("Runs", loop.runs, dotted(`${loop.completed} completed`, `${loop.failed} failed`, `${loop.skipped} skipped`)),
        fact("Cost", costText(loop), loop.cost > 0 && `${costText({ ...loop, cost: loop.costToday })} today`)),
      items,
      h("div.marks", [...loop.history, ...loop.underWay].map(mark))),
    history);
}

function tickRow(tick) {
  const title = dotted(tick.key ? `Item ${tick.key}` : `Tick ${tick.tick}`, statusWord(tick.outcome), failedBranches(tick),
    tick.count > 1 && count(tick.count, "time"));
  return h(tick.runId ? "a.row" : "div.row", { key: tick.tick, href: tick.runId && runLink(tick.runId) },
    sign(tick.outcome),
    h("span.what", h("strong", title), h("small", dotted(clock(tick.dueAt), tick.cause, tick.message))),
    h("span.when", tick.cost > 0 && costText(tick)));
}
