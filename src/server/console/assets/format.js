// Numbers, times and bodies as people read them.

/** @import {Cause} from "./api.js" */

/** @param {number} count */
export function number(count) {
  return count.toLocaleString("en");
}

/** @param {number} count @param {string} noun */
export function counted(count, noun = "dead letter") {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string | null} time */
export function ago(time) {
  if (!time) return "at an unknown time";
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  if (seconds < 60) return "just now";
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h ago`;
  return `${counted(Math.floor(seconds / 86_400), "day")} ago`;
}

/** @param {string | null} time */
export function moment(time) {
  return time && `${time.replace("T", " ").slice(0, 19)} UTC (${ago(time)})`;
}

/** @type {Map<string | null, string>} */
const DEAD_REASONS = new Map([
  ["retries-exhausted", "Out of retries"],
  ["rejected", "Rejected by the app"],
  ["too-old", "Past maxAge or its expiration"],
  ["interrupted", "Interrupted too often"],
  ["undecodable", "Undecodable"],
  ["skipped", "Skipped by hand"],
]);

/** Why it is a dead letter. @param {Cause} cause */
export function whyDead({ origin, deadReason }) {
  if (origin === "broker") return `By the broker: ${deadReason}`;
  if (origin === "unmarked") return "Unmarked";
  return DEAD_REASONS.get(deadReason) ?? (deadReason || "Dead-lettered");
}

export const CAUTIONS = {
  broker: "Dead-lettered by the broker, not by Backstop. Such a message may have succeeded later.",
  unmarked: "Published here by something other than Backstop. In a shared queue, it may be another queue's.",
};

const MAX_INDENT = 20;

/**
 * JSON with one value on a line, and other text as it is. It works on the tokens, because parsing
 * would round large numbers.
 * @param {string} text
 */
export function pretty(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = () => "\n" + "  ".repeat(Math.min(depth, MAX_INDENT));
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + newline();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return newline() + token;
    }
    if (token === ",") return token + newline();
    return token === ":" ? ": " : token.trim();
  });
}
