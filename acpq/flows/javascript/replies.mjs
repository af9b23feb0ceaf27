// Finding the JSON in an agent's reply, by acpx's rules. They differ from `extract_json`'s.

/** @typedef {"strict" | "fenced" | "compat"} ParseMode */

const FENCE = /```(?:json\s)?([\s\S]*?)```/i;
const MOST_READINGS = 100;

/**
 * @param {unknown} reply
 * @param {{mode?: ParseMode}} [options]
 * @returns {unknown}
 */
export function parseJsonObject(reply, { mode = "compat" } = {}) {
  const text = String(reply ?? "").trim();
  if (!text) throw new Error("the reply is empty, and JSON was expected");
  for (const candidate of candidates(text, mode)) {
    try {
      return JSON.parse(candidate);
    } catch {
      // The next candidate may be JSON.
    }
  }
  throw new Error(`the reply holds no JSON: ${text.slice(0, 300)}`);
}

/** @param {unknown} reply */
export const extractJsonObject = (reply) => parseJsonObject(reply);

/** @param {unknown} reply */
export const parseStrictJsonObject = (reply) => parseJsonObject(reply, { mode: "strict" });

/**
 * @param {string} text
 * @param {ParseMode} mode
 */
function* candidates(text, mode) {
  yield text;
  if (mode !== "fenced" && mode !== "compat") return;
  yield FENCE.exec(text)?.[1] ?? "";
  if (mode !== "compat") return;
  // Each false start may read to the end of the reply, so the reading is bounded.
  let allowance = text.length * MOST_READINGS;
  for (const opening of text.matchAll(/[{[]/g)) {
    const candidate = balancedFrom(text, opening.index);
    yield candidate;
    allowance -= candidate.length || text.length - opening.index;
    if (allowance < 0) return;
  }
}

/**
 * The text up to the bracket that closes the one at `start`, or "" if none does.
 * @param {string} text
 * @param {number} start
 */
function balancedFrom(text, start) {
  let depth = 0;
  let inString = false;
  for (let at = start; at < text.length; at++) {
    const character = text[at];
    if (inString && character === "\\") at++;
    else if (character === '"') inString = !inString;
    else if (inString) continue;
    else if (character === "{" || character === "[") depth++;
    else if ((character === "}" || character === "]") && --depth === 0) {
      return text.slice(start, at + 1);
    }
  }
  return "";
}
