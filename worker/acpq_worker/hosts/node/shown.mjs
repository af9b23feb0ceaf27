// What a step's log shows of a command's output while the command runs. The rules and the figures
// are those of acpq/flows/live_output.py.

const SECRET_NAME = /KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|AUTHORIZATION|COOKIE|ACP[QX]_AUTH_/i;
const SHORTEST_SECRET = 8;
const WHOLE_CHARACTERS = 64_000;
const SAMPLE_CHARACTERS = 4000;
const SAMPLE_MS = 2000;
const STEP_CHARACTERS = 1_000_000;
const KEPT_FOR_ENDS = 200_000;

// These three are those of acpq/config/secret_values.py.
const HARMLESS_NAME = /PUBLI[CS]|^GIT_CONFIG_KEY_|^GPG_KEY$|_(FILE|PATH|DIR|NAME|ID|URL|MODEL)$/i;
const KEY =
  /^(?![/~.$]|.*:\/\/)((?=.*[0-9])(?=.*[A-Za-z])[!-~]{12,}|(?=.*[a-z])(?=.*[A-Z])[!-~]{20,})$/;
const URL_PASSWORD = /:\/\/[^\s/:@]*:([^\s/@]+)@/g;

/**
 * Blanks only the values that look like keys, since later steps read the text.
 * @param {string} text
 * @param {Record<string, string | undefined>} variables
 */
export function withoutKeys(text, variables) {
  return keysIn(variables)
    .sort((a, b) => b.length - a.length)
    .reduce((clean, key) => clean.replaceAll(key, "[redacted]"), text);
}

/** @param {Record<string, string | undefined>} variables */
function keysIn(variables) {
  const candidates = Object.entries(variables).flatMap(([name, given]) => {
    const value = String(given ?? "").trim();
    const passwords = [...value.matchAll(URL_PASSWORD)].map((match) => match[1] ?? "");
    const isSecret = SECRET_NAME.test(name) && !HARMLESS_NAME.test(name);
    return [...passwords, ...(isSecret ? value.replace(/^Bearer /, "").split(/\r?\n/) : [])];
  });
  return candidates.filter((value) => KEY.test(value));
}

/** Hides the values of secret-looking variables, even those that arrive in pieces. */
export class SecretFilter {
  #secrets;
  #held = "";

  /** @param {Record<string, string | undefined>} variables */
  constructor(variables) {
    this.#secrets = Object.entries(variables)
      .map(([name, value]) => (SECRET_NAME.test(name) ? String(value ?? "") : ""))
      .filter((value) => value.length >= SHORTEST_SECRET)
      .concat(keysIn(variables))
      .sort((a, b) => b.length - a.length);
  }

  /** @param {string} text */
  redact(text) {
    return this.#secrets.reduce((clean, secret) => clean.replaceAll(secret, "[redacted]"), text);
  }

  /**
   * An end that may be the start of a secret is held back until more text comes.
   * @param {string} piece
   */
  feed(piece, isLast = false) {
    const text = this.redact(this.#held + piece);
    let cut = text.length;
    for (const secret of isLast ? [] : this.#secrets) {
      let start = Math.max(text.length - secret.length, 0);
      while (!secret.startsWith(text.slice(start))) start++;
      cut = Math.min(cut, start);
    }
    this.#held = text.slice(cut);
    return text.slice(0, cut);
  }
}

/** @type {WeakMap<object, {left: number}>} */
const allowances = new WeakMap();

/** Passes the start of a command's output, then its latest lines now and then, and its end. */
export class OutputSampler {
  #allowance;
  #room;
  #latest = "";
  #unsent = 0;
  #sampledAt = performance.now();

  /** @param {object} step Commands with the same object share one allowance. */
  constructor(step) {
    this.#allowance = allowances.get(step) ?? { left: STEP_CHARACTERS };
    allowances.set(step, this.#allowance);
    this.#room = Math.min(WHOLE_CHARACTERS, Math.max(this.#allowance.left - KEPT_FOR_ENDS, 0));
  }

  /** @param {string} text */
  feed(text, isLast = false) {
    let shown = text.slice(0, this.#room);
    const rest = text.slice(this.#room);
    this.#room -= shown.length;
    this.#latest = (this.#latest + rest).slice(-SAMPLE_CHARACTERS);
    this.#unsent += rest.length;
    const [left, now] = [this.#allowance.left, performance.now()];
    const isDue = now - this.#sampledAt >= SAMPLE_MS && left > KEPT_FOR_ENDS;
    if (this.#unsent && left > 0 && (isLast || isDue)) {
      const leftOut = this.#unsent - this.#latest.length;
      if (leftOut) shown += `\n[${leftOut.toLocaleString("en")} characters left out]\n`;
      shown += this.#latest;
      [this.#latest, this.#unsent, this.#sampledAt] = ["", 0, now];
    }
    this.#allowance.left -= shown.length;
    if (left > 0 && this.#allowance.left <= 0) {
      shown += "\n[the output of this step's later commands is left out]\n";
    }
    return shown;
  }
}
