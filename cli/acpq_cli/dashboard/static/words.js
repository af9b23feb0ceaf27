// @ts-nocheck
// Numbers and times as people read them. A time is an ISO string or Unix seconds.

export const now = () => Date.now() / 1000;
export const seconds = (time) => (typeof time === "string" ? Date.parse(time) / 1000 : time);
export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const lastPart = (path) => path.split("/").filter(Boolean).pop() ?? "/";
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export function money(dollars) {
  if (dollars > 0 && dollars < 0.005) return "<$0.01";
  return dollars.toLocaleString("en-US", { style: "currency", currency: "USD" });
}

/** `~` marks an estimate, and `+` a sum that leaves out turns of unknown cost. */
export function costText({ cost, estimatedCost, turnsWithoutCost }) {
  if (turnsWithoutCost && !cost) return "Unknown";
  return `${estimatedCost ? "~" : ""}${money(cost ?? 0)}${turnsWithoutCost ? "+" : ""}`;
}

export function span(length) {
  const whole = Math.max(Math.floor(length), 0);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  if (whole < 60) return `${whole}s`;
  if (!hours) return `${minutes}m ${whole % 60}s`;
  return hours < 24 ? `${hours}h ${minutes}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

export function exactSpan(length) {
  if (length < 1) return `${Math.max(Math.round(length * 1000), 0)}ms`;
  return length < 10 ? `${length.toFixed(1)}s` : span(length);
}

export function ago(time) {
  const age = now() - seconds(time);
  return age < 60 ? "just now" : `${span(age).split(" ")[0]} ago`;
}

export function until(time) {
  const left = seconds(time) - now();
  return left < 1 ? "now" : `in ${span(left)}`;
}

const CLOCK = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });
export const clock = (time) => CLOCK.format(seconds(time) * 1000);

/** An agent's name, or the program of its command line. */
export const agentName = (agent) => lastPart(agent.split(" ")[0]);
