// Agents' replies and questions, and links that come from outside.

/** @import { Markup, View } from "./types.js" */

import { h } from "../dom.js";
import { statusWord } from "../parts.js";
import { count } from "../words.js";

const LINES_IN_SIGHT = 20;
const CHARACTERS_IN_SIGHT = 2000;
const COLOURED_LINES = 5000;

/**
 * Markdown, which the server has parsed and sanitized.
 * @param {Markup[]} tree
 */
export const markdown = (tree) => h("div.markdown", tree.map(element));

/**
 * @param {Markup} node
 * @returns {View}
 */
function element(node) {
  if (typeof node === "string") return node;
  // A reply's headings are no part of the page's outline.
  const tag = /^h\d$/.test(node.tag) ? "p.title" : node.tag;
  const canScroll = tag === "pre" || tag === "table";
  return h(tag, { ...node.attributes, tabindex: canScroll && 0 }, node.children?.map(element));
}

/**
 * A command printed these links, so each shows its host, and only web addresses are kept.
 * @param {Record<string, string>} links
 */
export function outsideLinks(links) {
  return Object.entries(links).map(([name, href]) => {
    if (!/^https?:\/\//i.test(href) || !URL.canParse(href)) return null;
    const props = { key: name, href, title: href, target: "_blank", rel: "noopener noreferrer" };
    return h("span", h("a", props, statusWord(name)), " ", h("small", `(${new URL(href).host})`));
  });
}

/**
 * A permission request: a heading, then the whole command or diff, indented by two spaces.
 * @param {string} text
 */
export function permissionRequest(text) {
  const [heading, ...indented] = text.split("\n");
  const lines = indented.map((line) => line.replace(/^ {2}/, ""));
  const diffStart = lines.findIndex(
    (line, at) => line.startsWith("--- ") && lines[at + 1]?.startsWith("+++ "),
  );
  /** @type {(line: string, at: number) => View} */
  const coloured = (line, at) => {
    const kind = { "+": "added", "-": "removed", "@": "hunk" }[line.charAt(0)];
    const look = at < diffStart ? null : at < diffStart + 2 ? "hunk" : kind;
    return h("span", { class: look }, `${line}\n`);
  };
  const isColoured = diffStart >= 0 && lines.length <= COLOURED_LINES;
  const props = { tabindex: 0, "aria-label": "The request" };
  return [
    h("p.asked", heading),
    lines.length > 0 &&
      h("pre.request", props, isColoured ? lines.map(coloured) : lines.join("\n")),
    (lines.length > LINES_IN_SIGHT || text.length > CHARACTERS_IN_SIGHT) &&
      h("small", `${count(lines.length, "line")}. Scroll to see all.`),
  ];
}
