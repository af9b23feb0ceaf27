// The form that starts a prompt or a preset.

import { h } from "./dom.js";
import { button, runLink } from "./parts.js";
import { get, post } from "./server.js";
import { redraw, showDialog, tell } from "./state.js";
import { sentence } from "./words.js";

const PERMISSIONS = {
  "": "As in the settings",
  "approve-reads": "Allow reads, ask me for the rest",
  "approve-all": "Allow everything",
  "deny-all": "Deny everything",
};

let draft = ""; // A slip of the Escape key does not cost the prompt.

export async function openStartForm() {
  const choices = await get("choices").catch((error) => tell(error.message, true));
  if (!choices) return;
  const form = { key: newKey(), error: null, isSending: false, first: draft };

  // The same form sent again gives the same run, should the first answer have been lost.
  function oninput({ currentTarget }) {
    form.key = newKey();
    draft = currentTarget.elements.prompt.value;
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (form.isSending) return;
    const given = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value));
    const budget = given.budget && Number(given.budget);
    form.isSending = true;
    redraw();
    try {
      const run = await post("runs", { ...given, budget, worktree: given.worktree && true, key: form.key });
      draft = "";
      showDialog(null);
      location.hash = runLink(run.runId);
    } catch (error) {
      Object.assign(form, { error: error.message, isSending: false });
      redraw();
    }
  }

  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) ? event.currentTarget.requestSubmit() : undefined;
  const field = (label, control) => h("label", h("span", label), control);
  const options = (entries) => entries.map(([value, words]) => h("option", { value }, words));
  const presets = choices.presets.map((name) => [name, `Preset ${name}`]);
  showDialog(() =>
    h("form.fields", { onsubmit, oninput, onkeydown },
      h("h2", "New run"),
      field("Prompt or objective", h("textarea", { name: "prompt", rows: 5, required: true }, form.first)),
      h("div.two",
        field("Run as", h("select", { name: "preset" }, options([["", "One prompt"], ...presets]))),
        field("Agent", h("input", { name: "agent", list: "agents", placeholder: choices.agent, autocapitalize: "off" })),
        field("Permissions", h("select", { name: "permissions" }, options(Object.entries(PERMISSIONS)))),
        field("Budget in dollars", h("input", { name: "budget", type: "number", min: 0, step: "any", placeholder: "None" }))),
      h("datalist", { id: "agents" }, choices.agents.map((value) => h("option", { value }))),
      field("Directory", h("input", { name: "cwd", value: choices.cwd, autocapitalize: "off" })),
      h("label.check", h("input", { type: "checkbox", name: "worktree" }), "Work in a git worktree"),
      form.error && h("p.notice.bad", { role: "alert" }, sentence(form.error)),
      h("div.buttons.end",
        button("Close", () => showDialog(null)),
        h("button.primary", { "aria-disabled": form.isSending && "true" }, "Start"))));
}

function newKey() {
  return `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
}
