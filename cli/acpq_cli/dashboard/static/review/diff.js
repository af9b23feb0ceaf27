// A change's files. A file's lines are read only when it is open and near the screen.

/** @import { FileSummary, Line, Shown, View } from "./types.js" */

import { h } from "../dom.js";
import { button, dotted } from "../parts.js";
import { get } from "../server.js";
import { redraw } from "../state.js";
import { count, sentence } from "../words.js";
import { messageOf } from "./changes.js";

const FOLDED_LINES = 1000;
const LISTED_OPEN = 12;
const LINE_REM = 1.22;
const SIGNS = { added: "+", removed: "−", same: " ", hunk: "", note: "" };

class FileDiff {
  /** @type {View[][]} */
  #pages = [];
  #isReading = false;
  /** @type {string | null} */
  #problem = null;
  /** @type {View} The last drawing, which is reused so that hundreds of files cost nothing. */
  #view = null;

  /**
   * @param {Shown} shown
   * @param {FileSummary} file
   * @param {number} index
   */
  constructor(shown, file, index) {
    this.shown = shown;
    this.file = file;
    this.index = index;
    this.isOpen = file.lines > 0 && file.lines <= FOLDED_LINES && file.status !== "deleted";
  }

  get #lineCount() {
    return this.#pages.reduce((sum, page) => sum + page.length, 0);
  }

  /** @param {boolean} isOpen */
  setOpen(isOpen) {
    if (isOpen === this.isOpen) return;
    this.isOpen = isOpen;
    this.#changed();
  }

  async readMore() {
    if (this.#isReading || this.#lineCount >= this.file.lines) return;
    this.#isReading = true;
    const query = { ...this.shown, file: this.index, start: this.#lineCount };
    try {
      /** @type {Line[]} */
      const lines = await get("changes/lines", query);
      this.#pages.push(lines.map(lineView));
      this.#problem = null;
    } catch (error) {
      this.#problem = messageOf(error);
    }
    this.#isReading = false;
    this.#changed();
  }

  #changed() {
    this.#view = null;
    redraw();
  }

  view() {
    const { file, index } = this;
    /** @param {{target: HTMLDetailsElement}} event */
    const ontoggle = ({ target }) => this.setOpen(target.open);
    this.#view ??= h(
      "details.file",
      { key: index, id: `file-${index}`, open: this.isOpen, ontoggle },
      h("summary", fileFacts(file)),
      this.isOpen && this.#body(),
    );
    return this.#view;
  }

  #body() {
    const { lines, notes } = this.file;
    if (!lines) {
      return h("p.empty", notes.includes("binary") ? "A binary file." : "No lines changed.");
    }
    if (!this.#pages.length && !this.#problem) {
      const height = `${Math.min(lines, FOLDED_LINES) * LINE_REM}rem`;
      return h("div.unread", { key: "unread", "data-file": this.index, style: { height } });
    }
    const left = lines - this.#lineCount;
    return [
      this.#pages.map((page) => h("div.lines", page)),
      this.#problem && h("p.notice.bad", sentence(this.#problem)),
      left > 0 &&
        h(
          "div.more",
          { key: "more" },
          button("Show more", () => this.readMore()),
          h("small", ` ${count(left, "line")} left`),
        ),
    ];
  }
}

/** @param {Line} line */
function lineView([kind, before, after, tokens]) {
  const code = tokens.map(([style, text]) => (style ? h(`span.code-${style}`, text) : text));
  return h(
    `div.line.is-${kind}`,
    h("span.number.old", { "aria-hidden": "true" }, before),
    h("span.number", { "aria-hidden": "true" }, after),
    h("span.mark", SIGNS[kind]),
    h("code", code),
  );
}

/** @param {FileSummary} file */
function fileFacts({ path, oldPath, status, notes, added, removed }) {
  return [
    h("span.name", oldPath ? `${oldPath} → ${path}` : path),
    h("small", dotted(status !== "modified" && status, ...notes)),
    lineCounts(added, removed),
  ];
}

/** @type {(added: number, removed: number) => View} */
const lineCounts = (added, removed) =>
  h(
    "span.counts",
    added > 0 && h("span.good", `+${added.toLocaleString()}`),
    removed > 0 && h("span.bad", `−${removed.toLocaleString()}`),
  );

/**
 * @param {Shown} shown
 * @param {FileSummary[]} summaries
 */
export function diffView(shown, summaries) {
  const files = summaries.map((file, index) => new FileDiff(shown, file, index));
  const watcher = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) {
        if (!isIntersecting) continue;
        watcher.unobserve(target);
        files[Number(target.getAttribute("data-file"))]?.readMore();
      }
    },
    { rootMargin: "600px" },
  );
  const watched = new WeakSet();

  /** @param {number} index */
  function goTo(index) {
    const section = document.getElementById(`file-${index}`);
    section?.scrollIntoView();
    section?.querySelector("summary")?.focus({ preventScroll: true });
  }

  /** @param {FileDiff} each */
  function entry(each) {
    const onclick = () => {
      each.setOpen(true);
      goTo(each.index);
    };
    return h("button.entry", { type: "button", onclick }, fileFacts(each.file));
  }

  /** @param {"added" | "removed"} side */
  const total = (side) => summaries.reduce((sum, file) => sum + file[side], 0);
  const list = h(
    "details.file-list",
    { key: "list", open: files.length > 1 && files.length <= LISTED_OPEN },
    h(
      "summary",
      h("strong", count(files.length, "file")),
      lineCounts(total("added"), total("removed")),
    ),
    h("div", files.map(entry)),
  );

  return {
    view: () =>
      h(
        "section.card.diff",
        { key: shown.revision, "aria-label": "Diff" },
        list,
        files.map((file) => file.view()),
      ),
    settle() {
      for (const unread of document.querySelectorAll(".diff .unread")) {
        if (!watched.has(unread)) watcher.observe(unread);
        watched.add(unread);
      }
    },
    /** @param {number} by */
    move(by) {
      const id = document.activeElement?.closest(".file")?.id;
      goTo(id ? Number(id.replace("file-", "")) + by : 0);
    },
    foldAll() {
      const isOpen = !files.some((file) => file.isOpen);
      for (const file of files) file.setOpen(isOpen);
    },
  };
}
