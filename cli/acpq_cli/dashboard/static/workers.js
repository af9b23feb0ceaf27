// Workers and their slots.

import { h } from "./dom.js";
import { badge, dotted, empty } from "./parts.js";
import { state } from "./state.js";
import { ago, count, now, seconds, span } from "./words.js";

const SLOTS_DRAWN = 64;

export const workersPage = () => ({ title: "Workers", view });

function view() {
  const isGone = (worker) => Number(worker.state === "gone");
  const workers = [...state.fleet.workers].sort((a, b) => isGone(a) - isGone(b));
  return [
    h("div.heading", h("h1", "Workers")),
    workers.length
      ? h("div.pair", workers.map(workerCard))
      : h("section.card", empty("No worker has reported. Start one with ", h("code", "acpq worker"))),
  ];
}

function workerCard(worker) {
  const drawn = Math.min(worker.slots, SLOTS_DRAWN);
  const slot = (_, index) => h("span", { class: index < (worker.busy * drawn) / worker.slots && "live" });
  const isGone = worker.state === "gone";
  const age = isGone ? `last seen ${ago(worker.lastSeen)}` : `up ${span(now() - seconds(worker.startedAt))}`;
  return h("section.card", { key: worker.id, "aria-label": worker.name },
    h("header", h("h2", worker.name), badge(worker.state)),
    h("div.inside",
      !isGone && h("p", h("strong", `${worker.busy} of ${count(worker.slots, "slot")} busy`)),
      !isGone && h("div.marks.slots", Array.from({ length: drawn }, slot)),
      h("p.quiet", `Serves ${worker.places.join(", ")}`),
      h("p.quiet", dotted(worker.id, `acpq ${worker.version}`, `pid ${worker.pid}`, age))));
}
