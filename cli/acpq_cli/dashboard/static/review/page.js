// The Review view: the changes that wait for a decision, and one of them in full.

/** @import { Change, Check, Details, Outcome, View } from "./types.js" */
/** @import { Action } from "./actions.js" */

import { h } from "../dom.js";
import { dotted, empty, loading, runLink, sign, statusWord } from "../parts.js";
import { get } from "../server.js";
import { redraw, tell } from "../state.js";
import { agentName, ago, asText, costText, count, lastPart, sentence } from "../words.js";
import { actionsOf, confirmAction, titleOf } from "./actions.js";
import { ChangeList, hasEnded, messageOf, shownOf, undecided } from "./changes.js";
import { diffView } from "./diff.js";
import { markdown, outsideLinks } from "./markup.js";

const POLL_MS = 900;
const RETRY_MS = 3000;

/** One revision of a change, with what is read of it. */
class OpenChange {
  /** @type {Details | null} */
  details = null;
  /** @type {ReturnType<typeof diffView> | null} */
  diff = null;
  /** @type {string | null} */
  problem = null;
  /** @type {string[]} */
  conflicts = [];
  #readAt = -Infinity;

  /**
   * @param {Change} change
   * @param {boolean} isUpdate Whether it takes the place of an earlier diff on the screen.
   */
  constructor(change, isUpdate) {
    this.change = change;
    this.isUpdate = isUpdate;
  }

  async read() {
    if (this.details || performance.now() - this.#readAt < RETRY_MS) return;
    this.#readAt = Infinity;
    try {
      /** @type {Details} */
      const details = await get("changes/files", shownOf(this.change));
      [this.details, this.diff] = [details, diffView(shownOf(this.change), details.files)];
      this.problem = null;
    } catch (error) {
      this.problem = messageOf(error);
    }
    this.#readAt = performance.now();
    redraw();
  }

  /** Nothing is applied or pushed unseen. A diff that cannot be read can still be given up. */
  get actions() {
    const actions = actionsOf(this.change);
    if (this.details) return actions;
    return actions.filter(({ action }) => this.problem && action === "discard");
  }
}

/** @param {string} query */
export function reviewPage(query) {
  const asked = new URLSearchParams(query);
  const list = asked.has("run") ? new ChangeList(asked.get("run")) : undecided;
  let chosenId = asked.get("change");
  let position = 0;
  /** @type {OpenChange | null} */
  let open = null;
  let hasMoved = false;

  /** Once a change is decided and leaves the list, the next one takes its place. */
  function follow() {
    const changes = list.keepFresh(POLL_MS) ?? [];
    const at = changes.findIndex((change) => change.id === chosenId);
    position = at >= 0 ? at : Math.max(Math.min(position, changes.length - 1), 0);
    const change = changes[position];
    if (!change) return null;
    const before = open?.change.id === change.id ? open : null;
    hasMoved ||= open !== null && !before;
    chosenId = change.id;
    if (before?.change.revision === change.revision) before.change = change;
    else open = new OpenChange(change, Boolean(before && before.change.runId !== change.runId));
    open?.read();
    return open;
  }

  /** @param {Change | undefined} change */
  function choose(change) {
    if (!change) return;
    chosenId = change.id;
    asked.set("change", change.id);
    history.replaceState(null, "", `#/review?${asked}`);
    open = follow();
    redraw();
  }

  /** @type {(shown: OpenChange, action: Action) => void} */
  const start = (shown, action) =>
    confirmAction(shown.change, action, async (/** @type {Outcome} */ outcome) => {
      shown.conflicts = "conflicts" in outcome ? outcome.conflicts : [];
      await list.read();
      if ("said" in outcome) tell(outcome.said);
      else hasMoved = true;
    });

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    const { key } = event;
    if (key === "j" || key === "k") choose(list.changes?.[position + (key === "j" ? 1 : -1)]);
    if (key === "]" || key === "[") open?.diff?.move(key === "]" ? 1 : -1);
    if (key === "f") open?.diff?.foldAll();
    const action = open?.actions.find((each) => each.key === key);
    if (!open || !action || event.repeat) return;
    event.preventDefault();
    start(open, action);
  }

  function view() {
    open = follow();
    const { changes, problem } = list;
    const all = list !== undecided && h("a", { href: "#/review" }, "All that wait");
    return [
      h("div.heading", h("h1", "Review"), all, open && keysHelp()),
      problem && h("p.notice.bad", { role: "alert" }, sentence(problem)),
      !changes && !problem && loading(),
      changes?.length === 0 && h("section.card", nothingWaits(list === undecided)),
      open &&
        h(
          "div.review",
          { key: "review" },
          h(
            "section.card.changes",
            { "aria-label": "Changes" },
            changes?.map((change) => changeRow(change, change.id === chosenId, choose)),
          ),
          changeView(open, start),
        ),
    ];
  }

  function settle() {
    open?.diff?.settle();
    if (!hasMoved || document.querySelector("dialog[open]")) return;
    hasMoved = false;
    document.querySelector(".changes [aria-current]")?.scrollIntoView({ block: "nearest" });
    scrollTo(0, 0);
    /** @type {HTMLElement | null} */
    const article = document.querySelector(".change");
    article?.focus({ preventScroll: true });
  }

  list.read();
  return { title: "Review", view, settle, onKey };
}

/** @param {boolean} isWholeList */
function nothingWaits(isWholeList) {
  if (!isWholeList) return empty("This run has no changes in a worktree.");
  const flag = h("code", "--worktree");
  return empty("Nothing waits for review. A run with ", flag, " leaves its changes here.");
}

function keysHelp() {
  /** @type {(keys: string[], words: string) => View} */
  const hint = (keys, words) => h("span", [...keys.map((key) => h("kbd", key)), words]);
  return h("small.keys", hint(["j", "k"], "change"), hint(["]", "["], "file"), hint(["f"], "fold"));
}

/** @param {Change} change */
function standing(change) {
  if (change.approval) return { status: "waiting", words: "Waits for your answer" };
  if (!hasEnded(change)) {
    return change.status === "waiting"
      ? { status: "waiting", words: "Its run waits" }
      : { status: "running", words: "Under way" };
  }
  const pushed = change.pushed && `Pushed to ${change.pushed}`;
  const decided = (change.applied && "Applied") || pushed || (change.discarded && "Discarded");
  if (decided) return { status: "decided", words: decided };
  if (change.status !== "completed") return { status: "failed", words: statusWord(change.status) };
  const words = "To review";
  if (change.checks.some((check) => !check.passed)) return { status: "failed", words };
  const isChecked = change.checks.every((check) => check.isCurrent);
  return { status: isChecked ? "completed" : "outdated", words };
}

/** @param {Check[]} checks */
function checksWord(checks) {
  if (!checks.length) return "no checks";
  if (checks.some((check) => !check.passed)) return "checks failed";
  return checks.every((check) => check.isCurrent) ? "checks passed" : "checks outdated";
}

/** @type {(change: Change, isChosen: boolean, choose: (change: Change) => void) => View} */
function changeRow(change, isChosen, choose) {
  const { status } = standing(change);
  const { id, fileCount, checks, usage, summary } = change;
  const cost = Boolean(usage.cost) && costText(usage);
  return h(
    "button.row",
    { key: id, type: "button", "aria-current": isChosen && "true", onclick: () => choose(change) },
    sign(status),
    h(
      "span.what",
      h("strong", titleOf(change)),
      h("small", dotted(count(fileCount, "file"), checksWord(checks), cost)),
      summary && h("small.said", summary),
    ),
  );
}

/** @param {Check} check */
function checkView({ name, passed, isCurrent, output }) {
  const words = `${passed ? "passed" : "failed"}${isCurrent ? "" : ", before the latest edits"}`;
  return h(
    "div.result",
    h("p", sign(passed ? (isCurrent ? "ok" : "outdated") : "failed"), h("code", name), words),
    output && h("pre.value", { tabindex: 0 }, output),
  );
}

/** @param {string[]} files */
function conflictNotice(files) {
  return h(
    "div.notice.bad",
    { key: "conflicts", role: "alert" },
    h("p", "Nothing was applied. The change conflicts with your checkout in:"),
    h("pre.detail", { tabindex: 0 }, files.join("\n")),
  );
}

/** @type {(shown: OpenChange, start: (shown: OpenChange, action: Action) => void) => View} */
function changeView(shown, start) {
  const { change, details, problem } = shown;
  const { status, words } = standing(change);
  /** @type {(action: Action, at: number) => View} */
  const actionButton = (action, at) => {
    const { label, key } = action;
    // The second click of a double click may have been meant for the change before this one.
    const onclick = (/** @type {MouseEvent} */ { detail }) => detail < 2 && start(shown, action);
    const props = { key: label, class: !at && "primary", "aria-keyshortcuts": key, onclick };
    return h("button", props, label, key && h("kbd", { "aria-hidden": "true" }, key));
  };
  const facts = dotted(
    agentName(change.agent),
    lastPart(change.cwd),
    change.owner,
    Boolean(change.usage.cost || change.usage.turnsWithoutCost) &&
      `cost ${costText(change.usage).toLowerCase()}`,
    ago(change.updatedAt),
  );
  const question = details?.question ? asText(details.question).trim() : "";
  return h(
    "article.change.stack",
    { key: change.id, tabindex: -1, "aria-label": titleOf(change) },
    h(
      "header.card.decision",
      h("div.what", h("h2", titleOf(change)), h("small", sign(status), words)),
      h("div.buttons", shown.actions.map(actionButton)),
    ),
    shown.conflicts.length > 0 && conflictNotice(shown.conflicts),
    shown.isUpdate && h("p.notice.idle", { key: "new", role: "status" }, "The diff was updated."),
    change.error && h("p.notice.bad", { key: "error" }, sentence(change.error)),
    change.warnings.map((warning) => h("p.notice", { key: warning }, sentence(warning))),
    h(
      "section.card",
      { key: "about", "aria-label": "Summary" },
      h(
        "div.inside",
        details?.summary.length
          ? markdown(details.summary)
          : h("p", change.summary || "No summary."),
        change.checks.length ? change.checks.map(checkView) : h("p.quiet", "No checks were run."),
        h(
          "p.sources",
          h("a", { href: runLink(change.latestRunId) }, `Run ${change.latestRunId}`),
          outsideLinks(change.links),
          h("small", facts),
        ),
      ),
      question &&
        h(
          "details",
          { open: details?.isQuestionWhole },
          h("summary", "The checkpoint's question"),
          h("pre.value", question),
        ),
    ),
    problem && h("p.notice.bad", { key: "problem" }, sentence(problem)),
    shown.diff ? shown.diff.view() : !problem && loading(),
  );
}
