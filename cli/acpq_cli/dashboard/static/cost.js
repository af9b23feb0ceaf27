// Cost over time, in the reader's own hours and days.

import { h } from "./dom.js";
import { costText, count, money, seconds } from "./words.js";

export const RANGES = { "24 hours": 24, "7 days": 7, "30 days": 30 };

const HOUR = new Intl.DateTimeFormat([], { hour: "numeric" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

/** The server's quarters of an hour, summed into the bars of a range. */
export function barsOf(buckets, range) {
  const [length, isHourly] = [RANGES[range], range === "24 hours"];
  const bars = Array.from({ length }, (_, index) => {
    const [start, back] = [new Date(), length - 1 - index];
    if (isHourly) start.setTime(start.setMinutes(0, 0, 0) - back * 3600e3);
    else start.setHours(-24 * back, 0, 0, 0);
    const label = (isHourly ? HOUR : DAY).format(start);
    return { start: start / 1000, label, cost: 0, completed: 0, failed: 0, turnsWithoutCost: 0, estimatedCost: 0 };
  });
  for (const [start, cost, completed, failed, unknown, estimated] of buckets) {
    const bar = bars.findLast((each) => each.start <= seconds(start));
    if (!bar) continue;
    bar.cost += cost;
    bar.completed += completed;
    bar.failed += failed;
    bar.turnsWithoutCost += unknown;
    bar.estimatedCost += estimated;
  }
  return bars;
}

export const total = (bars, field) => bars.reduce((sum, bar) => sum + bar[field], 0);

export const totalCost = (bars) =>
  costText(Object.fromEntries(["cost", "estimatedCost", "turnsWithoutCost"].map((field) => [field, total(bars, field)])));

export function costPlot(bars) {
  const top = roundedUp(Math.max(...bars.map((bar) => bar.cost), 0.02));
  const every = Math.ceil(bars.length / 4);
  const column = (bar, index) => {
    const words = `${bar.label}: ${costText(bar)}, ${bar.completed} completed, ${bar.failed} failed`;
    const height = bar.cost ? `max(2px, ${(100 * bar.cost) / top}%)` : "0";
    return h("div.column", { role: "listitem", title: words, "aria-label": words },
      h("div.bar", { style: { height } }),
      (bars.length - 1 - index) % every === 0 && h("small", bar.label));
  };
  const unknown = total(bars, "turnsWithoutCost");
  return [
    h("div.plot",
      h("div.scale", [top, top / 2, 0].map((value) => h("small", money(value)))),
      h("div.columns", { role: "list" }, bars.map(column))),
    unknown > 0 && h("p.footnote", `This leaves out ${count(unknown, "turn")} of unknown cost.`),
  ];
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((factor) => factor * unit >= value) * unit;
}
