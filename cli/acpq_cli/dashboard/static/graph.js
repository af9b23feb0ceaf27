// A run's graph in layers, with the state of each node. It lies across if that fits, else down.

import { h } from "./dom.js";
import { statusWord, toneOf } from "./parts.js";

const BOX = { width: 132, height: 46 };
const MARGIN = 8;
const DETOUR = 34; // the room for arrows that go back, or pass a layer
const LETTERS = 15;
const URGENT = ["waiting", "running", "queued", "failed", "timed_out", "lost"];

/** `visits` has, for each node, the latest attempt on each branch. */
export function graphView(graph, visits, room, chosen, choose) {
  const layers = layersOf(graph);
  const isAcross = layers.length * (BOX.width + 36) - 36 + 2 * MARGIN <= room;
  // Positions are worked out along the flow and beside it, and `xy` turns them.
  const [long, broad] = isAcross ? [BOX.width, BOX.height] : [BOX.height, BOX.width];
  const xy = (along, beside) => (isAcross ? [along, beside] : [beside, along]);
  const gap = isAcross ? Math.min((room - 2 * MARGIN - layers.length * long) / (layers.length - 1 || 1), 90) : 30;
  const widest = Math.max(...layers.map((layer) => layer.length));
  const places = new Map();
  layers.forEach((layer, depth) => layer.forEach((name, index) => {
    const beside = MARGIN + (index + (widest - layer.length) / 2) * (broad + 14);
    places.set(name, { depth, along: MARGIN + depth * (long + gap), beside });
  }));
  const breadth = MARGIN + widest * (broad + 14) - 14;
  const has = (source, target) => graph.edges.some((e) => e.source === source && e.target === target);
  let hasDetour = false;

  function arrow({ source, target, label }) {
    const [from, to] = [places.get(source), places.get(target)];
    const isMutual = has(target, source) && Math.abs(from.depth - to.depth) === 1;
    if (isMutual && from.depth > to.depth) return null;
    let d;
    if (to.depth === from.depth + 1) {
      const [a, b, middle] = [from.beside + broad / 2, to.beside + broad / 2, to.along - gap / 2];
      d = `M${xy(from.along + long, a)} C${xy(middle, a)} ${xy(middle, b)} ${xy(to.along, b)}`;
    } else {
      hasDetour = true;
      const [a, b, far] = [from.along + long * 0.65, to.along + long * 0.35, breadth + DETOUR * 1.2];
      d = `M${xy(a, from.beside + broad)} C${xy(a, far)} ${xy(b, far)} ${xy(b, to.beside + broad)}`;
    }
    const ends = { "marker-end": "url(#tip)", "marker-start": isMutual && "url(#tip)" };
    const isTaken = visits.has(source) && visits.has(target);
    return h("path.edge", { d, ...ends, class: isTaken && "taken" }, label && h("title", label));
  }

  function box([name, place]) {
    const steps = [...(visits.get(name)?.values() ?? [])];
    const step = URGENT.map((state) => steps.find((s) => s.state === state)).find(Boolean) ?? steps.at(-1);
    // While any goes on, the figure is progress. After that it counts those that the word is true of.
    const counted = steps.filter((each) => each.state === (step.ended ? step.state : "ok")).length;
    const word = !step ? graph.nodes[name] : step.state === "ok" ? "Done" : statusWord(step.state);
    const note = steps.length > 1 ? `${word} ${counted}/${steps.length}` : word;
    const active = step && {
      role: "button",
      tabindex: 0,
      onclick: () => choose(step),
      onkeydown: (event) => ["Enter", " "].includes(event.key) ? (choose(step), false) : undefined,
    };
    const look = [step ? toneOf(step.state) : "unvisited", name === chosen && "chosen"];
    return h("g.node",
      { key: name, ...active, class: look.filter(Boolean).join(" "), "aria-label": `${name}: ${note}`,
        transform: `translate(${xy(place.along, place.beside)})` },
      h("title", `${name} (${graph.nodes[name]})`),
      h("rect", { ...BOX, rx: 9 }),
      h("text.name", { x: 11, y: 19 }, name.length > LETTERS ? `…${name.slice(1 - LETTERS)}` : name),
      h("text.note", { x: 11, y: 36 }, note));
  }

  const arrows = graph.edges.filter((e) => places.has(e.source) && places.has(e.target)).map(arrow);
  const length = 2 * MARGIN + layers.length * (long + gap) - gap;
  const [width, height] = xy(length, breadth + MARGIN + (hasDetour ? DETOUR : 0));
  const tip = { id: "tip", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6 };
  return h("div.graph", { key: graph.key },
    h("svg", { width, height, role: "group", "aria-label": `The graph of ${graph.name}` },
      h("marker", { ...tip, orient: "auto-start-reverse" }, h("path", { d: "M0 0L8 4L0 8z" })),
      arrows, [...places].map(box)));
}

/** Each node lies behind all that lead to it, but for the arrows that close a cycle. */
function layersOf({ start, nodes, edges }) {
  const [order, seen] = [[], new Set()];
  const targets = (name) => edges.filter((e) => e.source === name && Object.hasOwn(nodes, e.target)).map((e) => e.target);
  (function visit(name) {
    seen.add(name);
    for (const target of targets(name).reverse()) if (!seen.has(target)) visit(target);
    order.unshift(name);
  })(start);
  const [depths, layers] = [new Map(), []];
  order.forEach((name, position) => {
    const depth = depths.get(name) ?? 0;
    (layers[depth] ??= []).push(name);
    for (const target of targets(name).filter((each) => order.indexOf(each) > position)) {
      depths.set(target, Math.max(depths.get(target) ?? 0, depth + 1));
    }
  });
  return layers;
}
