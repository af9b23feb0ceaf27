// The first view: what needs a person, what runs, what failed and what it cost.

import { approvalsCard } from "./approvals.js";
import { RANGES, barsOf, costPlot, total, totalCost } from "./cost.js";
import { h } from "./dom.js";
import { findingsCard } from "./health/findings.js";
import { totalsCard } from "./health/spending.js";
import { loopRows } from "./loops.js";
import { button, card, choice, dotted, empty, runRows } from "./parts.js";
import { openStartForm } from "./runs/start.js";
import { redraw, state } from "./state.js";
import { count, seconds } from "./words.js";

const SHOWN = 6;
let range = Object.keys(RANGES)[0];

export const overviewPage = () => ({ title: "Overview", view });

function view() {
  const { fleet } = state;
  const { findings } = fleet.condition;
  if (!fleet.total && !fleet.loops.length && !fleet.approvals.length && !findings.length) return welcome();
  const bars = barsOf(fleet.buckets, range);
  const failed = fleet.failed.filter((run) => seconds(run.endedAt) >= bars[0].start);
  const loops = fleet.loops.filter((loop) => !loop.endedAt);
  const choose = (name) => {
    range = name;
    redraw();
  };
  return [
    h("div.heading", h("h1", "Overview"), choice("Period", Object.keys(RANGES), range, choose)),
    !fleet.isCounted && h("p.notice", "Older runs are still being counted, so these totals may grow."),
    findingsCard("Problems", findings, "problem"),
    approvalsCard(fleet.approvals, fleet.names),
    findingsCard("Warnings", findings, "warning"),
    tiles(fleet, bars),
    h("div.pair",
      h("div.stack",
        list("Under way", "active", fleet.active, "Nothing is running."),
        list("Failed, not retried", "failed", failed, `No failure is left from the last ${range}.`),
        loops.length > 0 && card("Loops", h("a", { href: "#/loops" }, "See all"), loopRows(loops))),
      h("div.stack",
        totalsCard(fleet.spending, h("a", { href: "#/spending" }, "See all")),
        card("Cost", bars.length === 24 ? "By hour" : "By day", costPlot(bars)),
        list("Finished", "all", fleet.finished, "No run has finished yet."))),
  ];
}

function tiles({ approvals, counts, waiting, workers }, bars) {
  const tile = (label, value, note, tone, href) =>
    h(href ? "a.tile" : "div.tile", { class: tone, href, key: label },
      h("span", label), h("strong", value), h("small", note));
  const slots = `${workers.busy} of ${count(workers.slots, "slot")} busy`;
  const problems = waiting - approvals.length;
  const needs = dotted(problems && count(problems, "problem"), approvals.length && `${approvals.length} to answer`);
  const [failed, running] = [total(bars, "failed"), counts.running ?? 0];
  return h("div.tiles",
    tile("Needs you", waiting, needs || "nothing waits", problems > 0 ? "bad needs" : waiting > 0 && "ask"),
    tile("Running", running, dotted(counts.queued && `${counts.queued} queued`, slots),
      running > 0 && "live", "#/runs?active"),
    tile("Failed", failed, `and ${total(bars, "completed").toLocaleString()} completed`,
      failed > 0 && "bad", "#/runs?failed"),
    tile("Cost", totalCost(bars), `in the last ${range}`));
}

function list(title, filter, runs, none) {
  const more = runs.length > SHOWN && h("a", { href: `#/runs?${filter}` }, "See all");
  return card(title, more, runs.length ? runRows(runs.slice(0, SHOWN)) : empty(none));
}

function welcome() {
  return h("section.welcome",
    h("h1", "No runs yet"),
    h("p", "Whatever you start, here or at a terminal, shows up on this page as it happens."),
    h("pre", 'acpq demo exec "hello"'),
    button("Start a run", openStartForm, { look: "primary" }));
}
