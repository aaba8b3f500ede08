// One queue's dead letters: the search, the groups, and a group's messages.

import { act } from "./actions.js";
import * as api from "./api.js";
import { blank, button, el, fill, focusOn, notice, refill } from "./dom.js";
import { ago, counted, whyDead, number, pretty } from "./format.js";
import { messageView } from "./message.js";

const PERIODS = [
  ["", "Any time"],
  ["15m", "Last 15 minutes"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
];

/** What one search has found so far. */
class Findings {
  /** @type {api.Group[]} */ groups = [];
  /** @type {Map<string, api.DeadLetter[]>} */ samples = new Map();
  /** @type {api.Tally | undefined} */ tally;
  ungrouped = 0;
  reading = true;
  error = "";

  /** @param {api.JobRequest} filter */
  constructor(filter) {
    this.filter = filter;
  }

  /** @param {api.JobEvent} event */
  add({ letter: message, group, tally, stats }) {
    if (message && group) this.samples.set(group, [...(this.samples.get(group) ?? []), message]);
    this.tally = tally ?? this.tally;
    this.groups = stats?.groups ?? this.groups;
    this.ungrouped = stats?.ungrouped ?? this.ungrouped;
  }
}

class DeadLettersPage {
  found = new Findings({});
  searching = new AbortController();
  /** The group that the person chose. Until a search meets it, the largest is shown. */
  groupId = "";
  /** @type {api.DeadLetter | undefined} */ opened;
  /** @type {Set<api.DeadLetter>} */ selected = new Set();
  /** Those for which all that can be shown is here. @type {WeakSet<api.DeadLetter>} */ loaded =
    new WeakSet();

  text = el("input", {
    type: "search",
    placeholder: "Search bodies, headers, ids and errors  ( / )",
    "aria-label": "Search",
  });
  period = el(
    "select",
    { "aria-label": "Failed within" },
    ...PERIODS.map(([value, label]) => el("option", { value }, label)),
  );
  summary = el("div", { class: "summary" });
  groupList = el("nav", { class: "card groups", "aria-label": "Groups" });
  pane = el("section", { class: "card pane" });
  columns = el("div", { class: "columns" }, this.groupList, this.pane);
  content = el("div");

  /** @param {api.About} about @param {api.Queue} queue */
  constructor(about, queue) {
    this.about = about;
    this.queue = queue;
  }

  async search() {
    this.searching.abort();
    const { signal } = (this.searching = new AbortController());
    const filter = { contains: this.text.value.trim() || undefined, since: this.period.value || undefined };
    const found = (this.found = new Findings(filter));
    this.opened = undefined;
    this.selected.clear();
    this.draw();
    try {
      await api.job(this.queue.name, "search", filter, signal, (event) => {
        found.add(event);
        if (event.tally) this.draw(false);
      });
    } catch (error) {
      found.error = signal.aborted ? "" : api.explain(error);
    }
    found.reading = false;
    if (found === this.found) this.draw(false);
  }

  /** @param {import("./actions.js").Verb} verb @param {import("./actions.js").Choice} choice */
  async act(verb, choice) {
    // One job at a time can read the queue.
    this.searching.abort();
    if ((await act(this.about, this.queue, verb, choice)) && verb !== "export") await this.search();
  }

  /** @param {api.DeadLetter[]} messages */
  static choiceOf(messages) {
    const origins = [...new Set(messages.map(({ origin }) => origin))];
    return {
      request: { keys: messages.map(({ key }) => key), limit: messages.length },
      count: messages.length,
      origins,
    };
  }

  /** @param {api.DeadLetter} message */
  async loadMore(message) {
    this.searching.abort();
    const { signal } = (this.searching = new AbortController());
    fill(this.pane, blank("Looking for it…", el("progress")));
    try {
      await api.job(this.queue.name, "show", { keys: [message.key], limit: 1 }, signal, (event) => {
        if (event.letter) this.loaded.add(Object.assign(message, event.letter));
      });
    } catch (error) {
      if (!signal.aborted) this.found.error = api.explain(error);
    }
    this.draw();
  }

  /** @param {api.DeadLetter | undefined} message */
  open(message) {
    const left = this.opened;
    this.opened = message;
    this.draw();
    focusOn(this.pane, message ? "back" : `open ${left?.key}`);
  }

  /** A message that is being read is left alone, unless `all` is set. */
  draw(all = true) {
    const { groups, reading, error, filter, tally } = this.found;
    this.drawSummary();
    const group = groups.find(({ id }) => id === this.groupId) ?? groups[0];
    if (!group) {
      const narrowed = filter.contains ?? filter.since;
      const whole = tally && tally.read === tally.total;
      if (reading) fill(this.content, blank("Reading…"));
      else if (error || !whole)
        fill(
          this.content,
          blank(
            "The queue was not read to its end",
            button("Try again", () => this.search()),
          ),
        );
      else if (narrowed)
        fill(this.content, blank("Nothing matches", el("p", {}, "Try other words, or a longer time.")));
      else
        fill(
          this.content,
          blank("No dead letters", el("p", {}, `Nothing from ${this.queue.name} needs your attention.`)),
        );
      return;
    }
    if (!this.columns.isConnected) fill(this.content, this.columns);
    refill(this.groupList, ...groups.map((each) => this.groupButton(each, each === group)));
    if (!this.opened) refill(this.pane, ...this.groupView(group));
    else if (all) refill(this.pane, ...this.messageView(this.opened));
  }

  drawSummary() {
    const { tally, reading, error, groups, ungrouped, filter } = this.found;
    const { done = 0, read = 0, total = 0, foreign = 0 } = tally ?? {};
    const progress = reading
      ? `Read ${number(read)} of ${number(total)}…`
      : `${counted(done)} in ${counted(groups.length, "group")}.` +
        (ungrouped ? ` ${number(ungrouped)} are in further groups; search to see them.` : "") +
        (foreign ? ` Other queues have ${number(foreign)} more here.` : "");
    const exportAll = () => this.act("export", { request: filter, count: done, origins: [] });
    refill(
      this.summary,
      error && notice("error", error),
      !reading &&
        read < total &&
        notice("warning", `This is partial: ${number(read)} of ${number(total)} messages were read.`),
      (reading ? total : done + foreign) > 0 &&
        el(
          "div",
          { class: "bar" },
          el("span", { class: "quiet" }, progress),
          reading && el("progress", { max: total, value: read, "aria-label": "Read" }),
          el("span", { class: "gap" }),
          reading && button("Stop", () => this.searching.abort(), { "data-focus": "stop" }),
          !reading &&
            done > 0 &&
            button((filter.contains ?? filter.since) ? "Export the matches" : "Export all", exportAll),
        ),
    );
  }

  /** @param {api.Group} group @param {boolean} shown */
  groupButton(group, shown) {
    const click = () => {
      this.groupId = group.id;
      this.opened = undefined;
      this.selected.clear();
      this.draw();
    };
    return el(
      "button",
      {
        type: "button",
        click,
        "aria-current": String(shown),
        "data-focus": group.id,
        "data-row": true,
      },
      el("strong", {}, group.reason ?? whyDead(group)),
      el("span", { class: `badge ${group.origin === "backstop" ? "error" : ""}` }, number(group.count)),
      group.detail && el("span", { class: "line" }, group.detail),
      el(
        "span",
        { class: "line quiet" },
        [group.routingKey, group.newest && ago(group.newest)].filter(Boolean).join(" · "),
      ),
    );
  }

  /** @param {api.Group} group */
  groupView(group) {
    const messages = this.found.samples.get(group.id) ?? [];
    const { selected } = this;
    const whole = {
      request: { ...this.found.filter, groups: [group.id] },
      count: group.count,
      origins: [group.origin],
    };
    const choice = selected.size > 0 ? DeadLettersPage.choiceOf([...selected]) : whole;
    const which = selected.size > 0 ? `${number(selected.size)} selected` : "group";
    /** @param {api.DeadLetter[]} some @param {string} label @param {string} name */
    const checkbox = (some, label, name) => {
      const checked = some.every((message) => selected.has(message));
      const change = () => {
        this.groupId = group.id;
        for (const message of some) selected[checked ? "delete" : "add"](message);
        this.draw();
      };
      return el("input", { type: "checkbox", checked, change, "aria-label": label, "data-focus": name });
    };
    /** @param {api.DeadLetter} message */
    const open = (message) => {
      this.groupId = group.id;
      this.open(message);
    };
    /** @param {api.DeadLetter} message */
    const row = (message) =>
      el(
        "tr",
        {},
        el("td", {}, checkbox([message], `Select ${message.id}`, `select ${message.key}`)),
        el(
          "td",
          {},
          button(message.id, () => open(message), {
            class: "link",
            "data-focus": `open ${message.key}`,
            "data-row": true,
          }),
        ),
        el(
          "td",
          { title: message.lastFailedAt ?? "" },
          message.lastFailedAt ? ago(message.lastFailedAt) : "–",
        ),
        el("td", {}, message.detail || "–"),
        el(
          "td",
          { class: "coded quiet" },
          message.binary ? `(${counted(message.size, "byte")}, not text)` : message.body.slice(0, 120),
        ),
      );
    const titles = ["Id", "Failed", "Detail", "Body"].map((title) => el("th", { scope: "col" }, title));
    return [
      el(
        "div",
        { class: "bar" },
        el("h2", {}, whyDead(group)),
        group.oldest && el("span", { class: "quiet" }, `The oldest failed ${ago(group.oldest)}`),
        el("span", { class: "gap" }),
        button(`Replay ${which}`, () => this.act("replay", choice), {
          class: "primary",
          "data-focus": "replay",
        }),
        button(`Export ${which}`, () => this.act("export", choice), { "data-focus": "export" }),
        button(`Purge ${which}`, () => this.act("purge", choice), { class: "danger", "data-focus": "purge" }),
      ),
      el(
        "table",
        {},
        el(
          "thead",
          {},
          el("tr", {}, el("th", {}, checkbox(messages, "Select all shown", "select")), ...titles),
        ),
        el("tbody", {}, ...messages.map(row)),
      ),
      messages.length < group.count &&
        el(
          "p",
          { class: "more quiet" },
          `These are ${number(messages.length)} of ${number(group.count)}. Search to find others.`,
        ),
    ];
  }

  /** @param {api.DeadLetter} message */
  messageView(message) {
    const choice = DeadLettersPage.choiceOf([message]);
    return messageView(message, {
      back: () => this.open(undefined),
      replay: () => this.act("replay", choice),
      edit: () => this.act("replay", { ...choice, body: pretty(message.body) }),
      purge: () => this.act("purge", choice),
      load: this.loaded.has(message) ? undefined : () => this.loadMore(message),
    });
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { key, target } = event;
    if (!(target instanceof Element) || target.closest("dialog, select, [type=search]")) return;
    if (key === "/") {
      this.text.focus();
    } else if (key === "Escape" && this.opened) {
      this.open(undefined);
    } else if ((key === "ArrowDown" || key === "ArrowUp") && target.matches("[data-row]")) {
      const rows = [...(target.closest(".card")?.querySelectorAll("[data-row]") ?? [])];
      const next = rows[rows.indexOf(target) + (key === "ArrowDown" ? 1 : -1)];
      if (next instanceof HTMLElement) next.focus();
    } else {
      return;
    }
    event.preventDefault();
  }
}

/**
 * @param {Element} main
 * @param {api.About} about
 * @param {api.Queue} queue
 * @param {boolean} readNow
 * @param {AbortSignal} leaving
 */
export function showDeadLetters(main, about, queue, readNow, leaving) {
  const page = new DeadLettersPage(about, queue);
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    void page.search();
  };
  fill(
    main,
    el(
      "div",
      { class: "title" },
      el("h1", {}, el("a", { href: "#" }, "Queues"), ` / ${queue.name}`),
      el("p", { class: "quiet" }, `Dead letters in ${queue.deadLetterQueue}`),
    ),
    el("form", { class: "bar", role: "search", submit }, page.text, page.period, el("button", {}, "Search")),
    page.summary,
    page.content,
  );
  page.period.addEventListener("change", submit);
  document.addEventListener("keydown", (event) => page.press(event), { signal: leaving });
  leaving.addEventListener("abort", () => {
    page.searching.abort();
    document.querySelector("dialog")?.close();
  });
  if (readNow) void page.search();
  else
    fill(
      page.content,
      blank(
        "Nothing has been read yet",
        button("Read the dead letters", () => page.search(), { class: "primary" }),
      ),
    );
}
