// Money today and this month, against the ceilings. The figures are those of `acpq cost`.

/** @import { CeilingUse, Grouping, Spending, Usage } from "./types.js" */

import { h } from "../dom.js";
import { card, dotted, empty } from "../parts.js";
import { costText, money, sentence, until } from "../words.js";

/** @type {Grouping[]} */
const GROUPINGS = ["loop", "agent", "owner"];
const UNNAMED = { loop: "Outside loops", agent: "No agent", owner: "No owner" };

/** @param {Spending} spending */
export function spendingView(spending) {
  const zone = h("span.quiet", `Days and months in ${spending.timeZone}`);
  return [
    h("div.heading", h("h1", "Spending"), zone),
    h(
      "div.pair",
      h("div.stack", totalsCard(spending, null), breakdown(spending, "loop")),
      h(
        "div.stack",
        GROUPINGS.slice(1).map((by) => breakdown(spending, by)),
      ),
    ),
    h("p.quiet", "~ includes an estimate, and + leaves out turns of unknown cost."),
  ];
}

/**
 * @param {Spending} spending
 * @param {unknown} aside
 */
export function totalsCard({ today, month, ceilings }, aside) {
  /** @type {(name: string, usage: Usage) => unknown} */
  const fact = (name, usage) => h("div", h("dt", name), h("dd", h("strong", shown(usage))));
  const none = h("p.quiet", "No ceiling is set. ", h("code", "acpq budget set"), " sets one.");
  return card(
    "Spending",
    aside,
    h(
      "div.inside",
      h("dl.facts.sums", fact("Today", today.agent.total), fact("This month", month.agent.total)),
      ceilings.length ? ceilings.map(ceilingMeter) : none,
    ),
  );
}

/** @param {CeilingUse} use */
function ceilingMeter({ ceiling, isSpent, isNear }) {
  const { amount, usage } = ceiling;
  const scope = ceiling.agent ?? ceiling.owner;
  const name = `${sentence(ceiling.period)} ceiling${scope ? ` for ${scope}` : ""}`;
  const share = isSpent ? 100 : (100 * (usage.cost ?? 0)) / amount;
  const words = `${shown(usage)} of ${money(amount)}`;
  const meter = { role: "meter", "aria-label": name, "aria-valuenow": Math.round(share) };
  return h(
    "div.ceiling",
    { key: name, class: isSpent ? "bad" : isNear ? "ask" : "live" },
    h("p", h("span", name), h("strong", words)),
    h("div.meter", meter, h("span", { style: { width: `${share}%` } })),
    h("small", dotted(isSpent && "Spent", `Resets ${until(ceiling.resetsAt)}`, ceiling.timeZone)),
  );
}

/**
 * @param {Spending} spending
 * @param {Grouping} by
 */
function breakdown({ today, month }, by) {
  const todays = new Map(today[by].rows.map(({ key, usage }) => [key, usage]));
  const heads = [sentence(by), "Today", "This month"].map((text) => h("th", text));
  const rows = month[by].rows.map(({ key, usage }) =>
    h(
      "tr",
      { key },
      h("th", { scope: "row" }, key || UNNAMED[by]),
      h("td", shown(todays.get(key) ?? {})),
      h("td", shown(usage)),
    ),
  );
  const table = h("table.costs", h("thead", h("tr", heads)), h("tbody", rows));
  return card(`By ${by}`, null, rows.length ? table : empty("Nothing was spent this month."));
}

/** @param {Usage} usage */
const shown = ({ cost, estimatedCost, turnsWithoutCost }) =>
  costText({ cost, estimatedCost, turnsWithoutCost });
