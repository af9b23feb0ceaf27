// The form that starts a prompt or a preset.

/** @import { Choices } from "./types.js" */

import { h } from "../dom.js";
import { button, runLink } from "../parts.js";
import { get, newKey, post } from "../server.js";
import { redraw, showDialog, tell } from "../state.js";
import { sentence } from "../words.js";

const PERMISSIONS = {
  "": "As in the settings",
  "approve-reads": "Allow reads, ask me for the rest",
  "approve-all": "Allow everything",
  "deny-all": "Deny everything",
};
const SANDBOXES = { "": "As in the settings", auto: "Auto", strict: "Strict", off: "Off" };
const PLACES = {
  "": "The dashboard's host",
  ship: "A copy of the directory, in a pool",
  repo: "A clone, in a pool",
  pool: "An empty directory, in a pool",
  workspace: "A workspace",
};

/** What was typed, even in fields that are hidden now. @type {Record<string, string>} */
const draft = {};
// The same form sent again gives the same run, should the first answer have been lost.
let key = newKey();

export async function openStartForm() {
  /** @type {Choices | undefined} */
  const choices = await get("choices").catch((error) => tell(error.message, true));
  if (!choices) return;
  draft.cwd ??= choices.cwd;
  const status = { error: "", isSending: false };

  /** @param {{target: HTMLInputElement}} event */
  function oninput({ target }) {
    draft[target.name] = target.type === "checkbox" && !target.checked ? "" : target.value;
    key = newKey();
    redraw();
  }

  /** @param {Event & {target: HTMLFormElement}} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (status.isSending) return;
    status.isSending = true;
    redraw();
    try {
      const run = await post("runs", requestOf(new FormData(event.target)));
      [draft.prompt, key] = ["", newKey()];
      showDialog(null);
      location.hash = runLink(run.runId);
    } catch (error) {
      Object.assign(status, { error: Object(error).message, isSending: false });
      redraw();
    }
  }

  /** @param {KeyboardEvent & {currentTarget: HTMLFormElement}} event */
  function onkeydown(event) {
    const isSending = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (isSending) event.currentTarget.requestSubmit();
  }

  showDialog(() =>
    h(
      "form.fields",
      { onsubmit, oninput, onkeydown },
      h("h2", "New run"),
      taskFields(choices),
      placeFields(),
      status.error && h("p.notice.bad", { role: "alert" }, sentence(status.error)),
      h(
        "div.buttons.end",
        button("Close", () => showDialog(null)),
        h("button.primary", { "aria-disabled": status.isSending && "true" }, "Start"),
      ),
    ),
  );
}

/** @param {FormData} form */
function requestOf(form) {
  /** @type {Record<string, unknown>} */
  const given = {};
  form.forEach((value, name) => {
    if (value) given[name] = value;
  });
  const { place, inner, budget, worktree, ...rest } = given;
  return {
    cwd: inner,
    ...rest,
    budget: budget && Number(budget),
    worktree: worktree && true,
    ship: place === "ship" || undefined,
    key,
  };
}

/** @param {Choices} choices */
function taskFields({ presets, agent, agents }) {
  const kinds = Object.fromEntries(presets.map((name) => [name, `Preset ${name}`]));
  const prompt = h("textarea", { name: "prompt", rows: 4, required: true }, draft.prompt);
  const dollars = { type: "number", min: 0, step: "any", placeholder: "None" };
  const known = agents.map((value) => h("option", { value }));
  return [
    field("Prompt or objective", prompt),
    h(
      "div.two",
      select("Run as", "preset", { "": "One prompt", ...kinds }),
      input("Agent", "agent", { list: "agents", placeholder: agent }),
      select("Permissions", "permissions", PERMISSIONS),
      input("Budget in dollars", "budget", dollars),
      select("Sandbox", "sandbox", SANDBOXES),
      select("Place", "place", PLACES),
    ),
    h("datalist", { id: "agents" }, known),
  ];
}

/** Only the fields that apply to the chosen place are shown, and only those are sent. */
function placeFields() {
  const place = draft.place ?? "";
  /** @param {string[]} places */
  const isAt = (...places) => places.includes(place);
  const mayChoose = isAt("", "workspace");
  const box = h("input", { type: "checkbox", name: "worktree", checked: Boolean(draft.worktree) });
  return [
    isAt("", "ship") && input("Directory", "cwd"),
    isAt("repo") && input("Repository", "repo", { required: true, placeholder: "URL#REF" }),
    isAt("workspace") && input("Workspace", "workspace", { required: true }),
    isAt("repo", "workspace") && input("Directory within it", "inner"),
    isAt("ship", "repo", "pool") &&
      input("Pool", "pool", { required: isAt("pool"), placeholder: !isAt("pool") && "default" }),
    mayChoose && h("label.check", box, "Work in a git worktree"),
    (mayChoose ? draft.worktree : !isAt("pool")) &&
      h(
        "div.two",
        input("Base", "base", { placeholder: "A branch or a commit" }),
        input("Set-up command", "setup", { placeholder: "As in the settings" }),
      ),
  ];
}

/**
 * @param {string} label
 * @param {unknown} control
 */
function field(label, control) {
  return h("label", { key: label }, h("span", label), control);
}

/**
 * @param {string} label
 * @param {string} name
 */
function input(label, name, props = {}) {
  return field(label, h("input", { name, value: draft[name], autocapitalize: "off", ...props }));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Record<string, string>} options
 */
function select(label, name, options) {
  const views = Object.entries(options).map(([value, words]) =>
    h("option", { value, selected: value === draft[name] }, words),
  );
  return field(label, h("select", { name }, views));
}
