// What waits for a person, with the means to answer.

import { h } from "./dom.js";
import { button, card, dotted, runLink } from "./parts.js";
import { undecided } from "./review/changes.js";
import { markdown, permissionRequest } from "./review/markup.js";
import { post } from "./server.js";
import { act } from "./state.js";
import { ago, asText, until } from "./words.js";

/** With `names`, each links to its run. */
export function approvalsCard(approvals, names) {
  if (!approvals.length) return null;
  const view = card("Needs you", approvals.length, approvals.map((each) => approvalView(each, names)));
  view.props.class += " attention";
  return view;
}

const HEADINGS = { permission: "Asks permission", checkpoint: "Checkpoint", login: "Login" };

function approvalView(approval, names) {
  const { id, runId, kind, node, branch, label, askedAt, deadline } = approval;
  const facts = dotted(HEADINGS[kind], node,
    label || (branch && `branch ${branch}`), ago(askedAt), deadline && `expires ${until(deadline)}`);
  const change = undecided.changes?.find((each) => each.approval?.id === id);
  return h("article.approval", { key: id },
    h("div.what",
      names && h("a", { href: runLink(runId) }, names[runId] ?? runId),
      h("small", facts),
      change && h("a", { href: `#/review?change=${encodeURIComponent(change.id)}` }, "Review the change"),
      kind === "permission" ? permissionRequest(approval.summary) : question(approval)),
    answers(approval));
}

function question({ markup, summary }) {
  return [
    markup?.length > 0 && h("div.question", { tabindex: 0 }, markdown(markup)),
    summary !== "" && h("pre", { tabindex: 0 }, asText(summary)),
  ];
}

function answers({ id, kind, choices }) {
  const give = (body, words) =>
    act(id, () => post(`approvals/${encodeURIComponent(id)}`, body).then(() => words));
  if (kind === "permission") {
    return h("div.buttons",
      // The second click of a double click would allow the next request unseen.
      button("Allow", ({ detail }) => detail < 2 && give({ verdict: "allow" }, "Allowed"), { busy: id, look: "primary" }),
      button("Deny", () => give({ verdict: "deny" }, "Denied"), { busy: id }));
  }
  if (choices) {
    const one = (value) => button(value, () => give({ value }, `Answered ${value}`), { busy: id });
    return h("div.buttons", choices.map(one));
  }
  const onsubmit = (event) => {
    event.preventDefault();
    give({ value: event.target.elements.value.value }, "Answered");
  };
  return h("form.buttons", { onsubmit },
    h("input", { name: "value", required: true, "aria-label": "Your answer", placeholder: "Your answer" }),
    h("button.primary", "Answer"));
}
