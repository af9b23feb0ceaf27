// A role loop as its iterations, its tasks and the guidance that people have sent.

/** @import { Guidance, Iteration, RoleLoop, StepChoice, Task, Verdict } from "./types.js" */

import { h } from "../dom.js";
import { card, dotted, empty, sign, statusWord } from "../parts.js";
import { post } from "../server.js";
import { act } from "../state.js";

/**
 * @param {RoleLoop} loop
 * @param {StepChoice} choice
 */
export function iterationsCard(loop, choice) {
  const { name, limit, iterations, earlier, ending } = loop;
  const isChain = new Set(iterations.map((each) => each.preset)).size > 1;
  // A reversed column starts scrolled to its end, and stays there as it grows.
  const list = h(
    "div.iterations",
    h(
      "div",
      earlier > 0 && empty(`${earlier} earlier iterations are in the timeline.`),
      iterations.map((each) => iterationRow(each, isChain, choice)),
    ),
  );
  const last = iterations.at(-1);
  return card(
    name ? `Iterations of ${name}` : "Iterations",
    last && dotted(last.preset, `${last.number} of at most ${limit}`),
    last ? list : empty("No iteration has begun."),
    ending && h("p.ending", h("strong", "Completed: "), ending),
  );
}

/**
 * @param {Iteration} iteration
 * @param {boolean} isChain
 * @param {StepChoice} choice
 */
function iterationRow(iteration, isChain, { steps, chosen, choose, isOver }) {
  const { number, preset, role, event, emitted, payload, outcome, verdicts } = iteration;
  const step = steps[iteration.step];
  let state = step?.state ?? "queued";
  // A stage's own step only opens its branches, so the outcome tells when an iteration is over.
  if (state === "ok" && !outcome) state = isOver ? "stopped" : "running";
  if (outcome.startsWith("stop")) state = "failed";
  const isUnderWay = ["queued", "running", "waiting"].includes(state);
  const isRejected = state === "ok" && verdicts.some((each) => isRejection(each));
  const isPlain = /^(continue|complete|provisional)/.test(outcome);
  const note = outcome ? !isPlain && outcome : state !== "ok" && state;
  return h(
    "button.iteration",
    {
      key: number,
      type: "button",
      "aria-pressed": String(step === chosen),
      onclick: () => step && choose(step),
    },
    sign(isRejected ? "failed" : state),
    h(
      "span.what",
      h("strong", `${number}. ${dotted(isChain && preset, role)}`),
      h("code", `${event} → ${emitted ?? (isUnderWay ? "…" : "no event")}`),
      note && h("small", statusWord(note)),
      payload && h("small", payload),
      verdicts.map(verdictLines),
    ),
  );
}

/** An agent may follow a refused event with a good one. @param {Verdict} verdict */
const isRejection = (verdict) => verdict.is_good === false && verdict.by !== "Refused";

/** @param {Verdict} verdict */
function verdictLines({ by, text, is_good, lines }) {
  const tone = is_good === null ? "live" : is_good ? "good" : "bad";
  return [
    h("span.badge", { class: tone }, `${by}: ${text}`),
    lines.map((line) => h("small", line)),
  ];
}

/** @param {RoleLoop} loop */
export function tasksCard({ name, tasks }) {
  const done = tasks.filter((task) => task.done).length;
  /** @param {Task} task */
  const row = ({ id, text, priority, soft, done }) =>
    noteRow(
      sign(done ? "completed" : "open"),
      text,
      dotted(id, priority && `${priority} priority`, soft && "optional"),
    );
  return card(
    name ? `Tasks of ${name}` : "Tasks",
    tasks.length > 0 && `${done} of ${tasks.length} done`,
    tasks.length ? h("div.notes", tasks.map(row)) : empty("No tasks."),
  );
}

/**
 * @param {{runId: string, endedAt: string | null}} run
 * @param {Guidance[]} guidance
 */
export function guidanceCard({ runId, endedAt }, guidance) {
  if (endedAt && !guidance.length) return null;
  const unsent = endedAt ? "Not delivered; a retry gets it" : "Waits for the next turn";
  /** @param {Guidance} sent */
  const row = ({ text, is_delivered, iteration }) => {
    if (is_delivered === null) return noteRow(sign("sent"), text, "");
    return is_delivered
      ? noteRow(sign("ok"), text, iteration ? `Delivered in iteration ${iteration}` : "Delivered")
      : noteRow(sign("waiting"), text, unsent);
  };
  return card(
    "Your messages",
    null,
    h("div.notes", guidance.map(row)),
    !endedAt && guidanceForm(runId),
  );
}

/**
 * @param {unknown} mark
 * @param {string} text
 * @param {string} note
 */
function noteRow(mark, text, note) {
  return h("div.note", mark, h("span.what", h("span", text), h("small", note)));
}

/** @param {string} runId */
function guidanceForm(runId) {
  /** @param {Event & {target: HTMLFormElement}} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const { text, interrupt } = event.target;
    act(`guide ${runId}`, async () => {
      await post(`runs/${runId}/guide`, { text: text.value, interrupt: interrupt.checked });
      text.value = "";
      return "The next turn has your guidance";
    });
  };
  const words = { "aria-label": "Guidance", placeholder: "Guidance for the next turn" };
  return h(
    "form.buttons.guidance",
    { onsubmit },
    h("input", { name: "text", required: true, ...words }),
    h("label.check", h("input", { type: "checkbox", name: "interrupt" }), "End this turn first"),
    h("button", "Guide"),
  );
}
