// The dialog that confirms a replay or a purge and follows it, or follows an export.

import * as api from "./api.js";
import { button, el, fill, notice } from "./dom.js";
import { CAUTIONS, counted, number } from "./format.js";

/**
 * @typedef {"replay" | "purge" | "export"} Verb
 * @typedef {{request: api.JobRequest, count: number, origins: api.Origin[], body?: string}} Choice
 */

const VERB_FORMS = {
  replay: ["Replay", "Replayed"],
  purge: ["Purge", "Purged"],
  export: ["Export", "Exported"],
};

/** @param {string[]} lines @param {string} name */
function download(lines, name) {
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * Resolves when the dialog closes, to whether a job was started.
 * @param {api.About} about
 * @param {api.Queue} queue
 * @param {Verb} verb
 * @param {Choice} choice With a `body`, the person edits it first.
 * @returns {Promise<boolean>}
 */
export function act(about, queue, verb, choice) {
  const [imperative = "", past = ""] = VERB_FORMS[verb];
  const heading = el("h2", { id: "dialog-title" });
  const content = el("div");
  const dialog = el("dialog", { "aria-labelledby": "dialog-title" }, heading, content);
  const stopping = new AbortController();
  const close = () => dialog.close();
  let started = false;

  function confirm() {
    const rate = el("input", { type: "number", min: 1, max: 100_000, value: about.rate, required: true });
    const editing = choice.body !== undefined;
    const editor = el("textarea", { rows: 14, spellcheck: "false", "aria-label": "Body" }, choice.body);
    const cancel = button("Cancel", close);
    /** @param {Event} event */
    const submit = (event) => {
      event.preventDefault();
      const replaying = verb === "replay" ? { rate: rate.valueAsNumber } : {};
      void run({
        ...replaying,
        ...(editing ? { body: editor.value } : {}),
        limit: choice.count,
        include: choice.origins,
      });
    };
    const effect =
      verb === "purge"
        ? `A purge removes messages from ${queue.deadLetterQueue}. It first writes a backup, which you can download.`
        : `The app that consumes ${queue.name} tries again, with a fresh retry count. No other queue gets a copy.`;
    fill(heading, editing ? "Edit and replay" : `${imperative} ${counted(choice.count)}?`);
    fill(
      content,
      el(
        "form",
        { submit },
        el(
          "p",
          {},
          effect,
          editing && " This body replaces the old one, and the message is marked as edited.",
        ),
        ...choice.origins.map((origin) => origin !== "backstop" && notice("warning", CAUTIONS[origin])),
        editing && editor,
        verb === "replay" && choice.count > 1 && el("label", { class: "bar" }, "At most", rate, "a second"),
        el(
          "div",
          { class: "buttons" },
          cancel,
          el("button", { class: verb === "purge" ? "danger" : "primary" }, imperative),
        ),
      ),
    );
    (editing ? editor : cancel).focus();
  }

  /** @param {api.JobRequest} more */
  async function run(more) {
    started = true;
    const bar = el("progress", { "aria-label": "Progress" });
    const progress = el("p", { class: "quiet" }, "Starting…");
    const stop = button("Stop", () => stopping.abort());
    fill(heading, `${imperative} ${counted(choice.count)}`);
    fill(content, bar, progress, el("div", { class: "buttons" }, stop));
    stop.focus();

    /** @type {string[]} */
    const lines = [];
    let [done, backup] = [0, ""];
    let ended = false;
    let outcome;
    try {
      await api.job(queue.name, verb, { ...choice.request, ...more }, stopping.signal, (event) => {
        if (event.line) lines.push(event.line + "\n");
        backup = event.backup ?? backup;
        if (!event.tally) return;
        done = event.tally.done;
        Object.assign(bar, { max: choice.count, value: done });
        fill(
          progress,
          `${past} ${number(done)}. Read ${number(event.tally.read)} of ${number(event.tally.total)}.`,
        );
      });
      ended = true;
      outcome =
        done >= choice.count
          ? notice("good", `${past} ${counted(done)}.`)
          : notice(
              "warning",
              `${past} ${number(done)} of ${counted(choice.count)}. The rest were not found.`,
            );
      if (verb === "export" && lines.length > 0) download(lines, `${queue.name}.jsonl`);
    } catch (error) {
      const stopped = stopping.signal.aborted;
      const sofar = verb === "export" ? "" : ` At least ${number(done)} had been ${past.toLowerCase()}.`;
      outcome = notice(
        stopped ? "warning" : "error",
        stopped ? "Stopped." : api.explain(error),
        (stopped || done > 0) && sofar,
      );
      if (more.body !== undefined)
        outcome = el("div", {}, outcome, el("p", {}, "Your edit:"), el("pre", {}, more.body));
    }
    // A purge that is stopped finishes its batch, which reaches the file and not this page.
    const kept = backup !== "" && (done > 0 || !ended);
    const whole = ended && lines.length === done;
    const finish = button("Close", close, { class: "primary" });
    fill(
      content,
      outcome,
      kept && el("p", {}, "The backup is ", el("code", {}, backup), ", where Backstop runs."),
      kept &&
        !whole &&
        el("p", {}, "This page did not get all that was purged. Keep that file, if it exists."),
      el(
        "div",
        { class: "buttons" },
        kept && whole && button("Download the backup", () => download(lines, `purged-${queue.name}.jsonl`)),
        finish,
      ),
    );
    finish.focus();
  }

  document.body.append(dialog);
  dialog.showModal();
  if (verb === "export") void run({});
  else confirm();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      stopping.abort();
      dialog.remove();
      resolve(started);
    });
  });
}
