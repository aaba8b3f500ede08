// The control API, as docs/dead-letters.md describes it.

/**
 * @typedef {"push" | "batch" | "pull" | "broadcast"} Mode
 * @typedef {{name: string, deadLetterQueue: string | null, ordered: boolean, mode: Mode,
 *   modeInWords: string | null}} Queue
 * @typedef {{sidecar: boolean, rate: number, queues: Queue[], publishingInWords: string | null}} About
 * @typedef {{source: number, waiting: number, deferred: number, due: number, dead: number,
 *   sourceConsumers: number}} Depths
 * @typedef {{id: string, reason: string | null, behind: number}} BlockedKey
 * @typedef {{name: string, state: string, problem: string | null, inFlight: number, depths: Depths | null,
 *   heldUpBy: BlockedKey[], acked: number, retried: number, deadLettered: number, leased: number,
 *   dropped: number, deferred: number, slowed: string | null, atRisk: Record<string, string>}} QueueStatus
 * @typedef {{version: string, broker: {node: string | null, problem: string | null}, queues: QueueStatus[]}} Status
 * @typedef {"backstop" | "broker" | "unmarked"} Origin
 * @typedef {{origin: Origin, deadReason: string | null, reason: string | null, detail: string | null,
 *   routingKey: string}} Cause
 * @typedef {Cause & {id: string, count: number, oldest: string | null, newest: string | null}} Group
 * @typedef {Cause & {key: string, id: string, exchange: string, retryCount: number, replayCount: number,
 *   firstFailedAt: string | null, lastFailedAt: string | null, properties: [string, string][],
 *   headers: [string, string][], body: string, binary: boolean, size: number, whole: boolean}} DeadLetter
 * @typedef {{total: number, read: number, done: number, spared: number, foreign: number,
 *   partial: string | null}} Tally
 * @typedef {{tally?: Tally, stats?: {groups: Group[], ungrouped: number} | null, letter?: DeadLetter,
 *   group?: string, line?: string, backup?: string, end?: boolean, error?: string | null}} JobEvent
 * @typedef {{keys?: string[], groups?: string[], contains?: string, since?: string, limit?: number,
 *   include?: Origin[], rate?: number, body?: string}} JobRequest
 */

const TOKEN = "token";
const TIMEOUT_MS = 30_000;

export class Unauthorized extends Error {}

/** It lasts as long as the tab. @param {string} token */
export function keepToken(token) {
  sessionStorage.setItem(TOKEN, token);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {unknown} error */
export function explain(error) {
  const unanswered = error instanceof TypeError || error instanceof DOMException;
  if (unanswered) return "Backstop does not answer. Is it running, and is the port still forwarded?";
  const text = error instanceof Error ? error.message : String(error);
  return `Failed: ${text}.`;
}

/** @param {string} path @param {RequestInit} options */
async function call(path, options = {}) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const answer = await fetch(`v1/${path}`, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options, headers });
  if (answer.ok) return answer;
  const problem = await answer.json().catch(() => ({ detail: `the answer was ${answer.status}` }));
  throw answer.status === 401
    ? new Unauthorized("the token was refused; reload the page")
    : new Error(problem.detail);
}

/** @returns {Promise<About>} */
export async function about() {
  return (await call("console")).json();
}

/** @returns {Promise<Status>} */
export async function status() {
  return (await call("status")).json();
}

/** @param {string} queue @param {boolean} paused */
export async function setPaused(queue, paused) {
  await call(`queues/${encodeURIComponent(queue)}/${paused ? "pause" : "resume"}`, { method: "POST" });
}

/**
 * Runs a job on dead letters. It throws unless the job succeeds; aborting stops the job.
 * @param {string} queue
 * @param {"search" | "show" | "export" | "replay" | "purge"} verb
 * @param {JobRequest} request
 * @param {AbortSignal} signal
 * @param {(event: JobEvent) => void} report
 */
export async function job(queue, verb, request, signal, report) {
  const path = `queues/${encodeURIComponent(queue)}/dead-letters/${verb}`;
  const answer = await call(path, { method: "POST", body: JSON.stringify(request), signal });
  const reader = answer.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) {
      /** @type {JobEvent} */
      const event = JSON.parse(line);
      if (event.error) throw new Error(event.error);
      if (event.end) return;
      report(event);
    }
  }
  throw new Error("the answer broke off, so this may be partial");
}
