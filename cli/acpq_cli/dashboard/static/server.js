// @ts-nocheck
// Talking to the dashboard's server.

import { redraw, state } from "./state.js";

const KEY = "acpq-key";
const SILENCE_MS = 15000;
const RETRY_MS = 1000;
const REPEAT_MS = 1000;

/** Exchange the link's token for a cookie and a key, and take it out of the address bar. */
export async function logIn() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token === undefined) return;
  history.replaceState(null, "", "/");
  // After a stale link the earlier login may still hold, which the stream finds out.
  const answer = await post("session", { token }).catch(() => null);
  if (answer) localStorage.setItem(KEY, answer.key);
}

function send(path, options) {
  return fetch(`/api/${path}`, { ...options, headers: { ...options?.headers, [KEY]: localStorage.getItem(KEY) ?? "" } });
}

async function ask(path, options) {
  const response = await send(path, options).catch(() => {
    throw new Error("the dashboard did not answer; see that it runs, and whether this was done");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const get = (path, query = {}) => ask(`${path}?${new URLSearchParams(query)}`);
export const newKey = () => `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

const requestKeys = new Map(); // by action

/** An action keeps its key until a moment after it has succeeded. The server acts once for each key. */
export async function post(path, fields = {}) {
  const body = JSON.stringify(fields);
  const action = `${path} ${body}`;
  const key = requestKeys.get(action) ?? newKey();
  requestKeys.set(action, key);
  const answer = await ask(path, { method: "POST", body, headers: { "acpq-request": key } });
  setTimeout(() => requestKeys.get(action) === key && requestKeys.delete(action), REPEAT_MS);
  return answer;
}

/** Hand each server-sent event to `hear`, across outages. Gives the function that ends it. */
export function listen(query, hear) {
  let attempt;
  let isEnded = false;
  (async () => {
    while (!isEnded) {
      attempt = new AbortController();
      const link = await readStream(query, hear, attempt).catch(() => "lost");
      if (isEnded) return;
      state.link = link;
      redraw();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  })();
  return () => {
    isEnded = true;
    attempt.abort();
  };
}

// EventSource cannot send the key's header.
async function readStream(query, hear, attempt) {
  const watchdog = () => setTimeout(() => attempt.abort(), SILENCE_MS);
  let timer = watchdog();
  const response = await send(`live?${new URLSearchParams(query)}`, { signal: attempt.signal });
  if (!response.ok) return response.status === 401 ? "locked" : "lost";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let text = ""; ; ) {
    const { value, done } = await reader.read();
    clearTimeout(timer);
    if (done) return "lost";
    timer = watchdog();
    text += value;
    if (!value.includes("\n")) continue;
    const events = text.split("\n\n");
    text = events.pop();
    for (const [topic, data] of events.map((event) => event.split("\n"))) {
      hear(topic.slice("event: ".length), JSON.parse(data.slice("data: ".length)));
    }
    state.link = "live";
    redraw();
  }
}
