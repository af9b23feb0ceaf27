// What a person can do with a change. Each action is confirmed in a dialog, which holds the
// revision that was on the screen, and the server refuses any other.

/** @import { Change, Outcome, View } from "./types.js" */

import { h } from "../dom.js";
import { button } from "../parts.js";
import { post } from "../server.js";
import { redraw, showDialog, state } from "../state.js";
import { count, sentence } from "../words.js";
import { hasEnded, messageOf, shownOf } from "./changes.js";

/**
 * @typedef {object} Action
 * @property {"apply" | "push" | "ask" | "discard" | "answer"} action
 * @property {string} label
 * @property {string} [key]
 * @property {string} words
 * @property {View[]} [fields]
 * @property {string} [answer]
 */

/** @type {(label: string, input: View) => View} */
const field = (label, input) => h("label", h("span", label), input);

/**
 * @param {Change} change
 * @returns {Action[]}
 */
export function actionsOf(change) {
  if (change.approval) return answersOf(change.approval.choices);
  if (!hasEnded(change)) return [];
  const files = count(change.fileCount, "file");
  const usual = change.pushed ?? "The worktree's own, or that of its last push";
  /** @type {Action[]} */
  const actions = [
    {
      action: "apply",
      label: "Apply",
      key: "a",
      words: `This merges ${files} into your checkout, uncommitted. A conflict changes nothing.`,
    },
    {
      action: "push",
      label: "Push",
      key: "p",
      words: "This sends the change to origin as a branch. Your checkout stays as it is.",
      fields: [
        field("Branch", h("input", { name: "branch", placeholder: usual, autofocus: true })),
        field("Commit message", h("input", { name: "text", placeholder: "The run's name" })),
      ],
    },
    {
      action: "ask",
      label: "Ask for a change",
      key: "c",
      words: "The agent goes on in the same conversation and worktree. Ctrl-Enter sends.",
      fields: [
        field(
          "What should change?",
          h("textarea", { name: "text", rows: 5, required: true, autofocus: true }),
        ),
      ],
    },
    {
      action: "discard",
      label: "Discard",
      key: "d",
      words: "This removes the worktree. The run keeps its diff until it is cleaned.",
    },
  ];
  // A discarded worktree is being removed.
  const canAsk = change.canContinue && !change.discarded;
  return actions.filter(({ action }) => action !== "ask" || canAsk);
}

/**
 * @param {string[] | null} choices
 * @returns {Action[]}
 */
function answersOf(choices) {
  if (!choices) {
    const input = h("input", { name: "text", required: true, autofocus: true });
    const words = "The run goes on from its checkpoint with your answer.";
    return [{ action: "answer", label: "Answer", words, fields: [field("Your answer", input)] }];
  }
  return choices.map((answer) => ({
    action: "answer",
    label: sentence(answer),
    key: { push: "p", reject: "r" }[answer],
    words: `The run goes on from its checkpoint with the answer “${answer}”.`,
    answer,
  }));
}

/**
 * @param {Change} change
 * @param {Action} action
 * @param {(outcome: Outcome) => Promise<void>} done
 */
export function confirmAction(change, { action, label, words, fields, answer }, done) {
  let isSending = false;
  /** @type {string | null} */
  let problem = null;

  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    [isSending, problem] = [true, null];
    redraw();
    const typed = Object.fromEntries(new FormData(event.target));
    try {
      await done(await post("changes", { ...shownOf(change), action, text: answer, ...typed }));
      if (state.dialog === dialog) showDialog(null);
    } catch (error) {
      // The dialog stays, with what was typed. If it was closed meanwhile, it comes back.
      [isSending, problem] = [false, messageOf(error)];
      showDialog(dialog);
    }
  }

  /** @param {KeyboardEvent & {currentTarget: HTMLFormElement}} event */
  function onkeydown(event) {
    if (event.key !== "Enter") return;
    if (event.ctrlKey || event.metaKey) event.currentTarget.requestSubmit();
  }

  const dialog = () =>
    h(
      "form.fields",
      { key: `${action} ${change.revision}`, onsubmit, onkeydown },
      h("h2", label),
      h("p", h("strong", titleOf(change))),
      h("p.quiet", words),
      fields,
      problem && h("p.notice.bad", { key: "problem", role: "alert" }, sentence(problem)),
      h(
        "div.buttons.end",
        button("Go back", () => showDialog(null)),
        h("button.primary", { autofocus: !fields, "aria-disabled": isSending && "true" }, label),
      ),
    );
  showDialog(dialog);
}

/** @param {Change} change */
export const titleOf = ({ name, item }) => (item ? `${name} · ${item}` : name);
