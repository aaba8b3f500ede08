// One queue's dead letters or waiting retries: keeps the search, the group and the message of the address.

/** @import {Address} from "./address.js" */
/** @import {About, Group, Message, Queue} from "./api.js" */
/** @import {Choice, Verb} from "./choice.js" */
import { act } from "./actions.js";
import { href } from "./address.js";
import { VERBS, chooseAll, chooseGroup, chooseMessages } from "./choice.js";
import { blank, button, el, fill, focusOn, notice, refill } from "./dom.js";
import { ago, number, whyDead } from "./format.js";
import { focusNeighbour, groupList, messageTable } from "./groups.js";
import { messageView } from "./message.js";
import { OpenedMessage } from "./opened.js";
import { SearchForm } from "./search-form.js";
import { Search } from "./search.js";
import { onStatus, statusOf } from "./status.js";
import { nothingFound, summary } from "./summary.js";

export class MessagesPage {
  /** @type {Search | undefined} */ search;
  /** An earlier result stays while it is asked for again, and so do the scroll and the focus.
   * @type {Search | undefined} */ earlier;
  /** @type {OpenedMessage | undefined} */ opened;
  /** By key. @type {Set<string>} */ selected = new Set();
  /** What the last action did. */
  outcome = "";
  /** Where the list was when a message was opened. */
  listScroll = 0;
  content = el("div");

  /**
   * @param {Element} main
   * @param {{about: About, queue: Queue, address: Address, mayRead: boolean}} place
   * @param {AbortSignal} leaving
   */
  constructor(main, { about, queue, address, mayRead }, leaving) {
    this.about = about;
    this.queue = queue;
    this.address = address;
    this.mayRead = mayRead;
    this.leaving = leaving;
    this.form = new SearchForm(queue, address.view, (filter) => {
      this.mayRead = true;
      const next = href({ view: address.view, queue: queue.name, ...filter });
      if (next === href(this.address)) void this.find();
      else location.hash = next;
    });
    fill(main, ...this.form.elements, this.content);
    onStatus(() => this.draw(), leaving);
    document.addEventListener("keydown", (event) => this.press(event), { signal: leaving });
    leaving.addEventListener("abort", () => {
      this.search?.waitsFor?.abandon();
      this.search?.abandon();
    });
  }

  /** Follows the address. @param {Address} address */
  show(address) {
    const before = this.address;
    this.address = address;
    const isNewSearch =
      !this.search || before.contains !== address.contains || before.since !== address.since;
    if (isNewSearch || (before.group && before.group !== address.group)) this.selected.clear();
    if (address.message && !this.opened) this.listScroll = scrollY;
    if (address.message !== this.opened?.name)
      this.opened = address.message ? new OpenedMessage(address.message, () => this.draw()) : undefined;
    if (isNewSearch) {
      this.form.show(address);
      void this.find();
    }
    this.draw();
    if (address.message && address.message !== before.message) {
      scrollTo(0, 0);
      focusOn(this.content, ".back");
    } else if (before.message && !address.message && !isNewSearch) {
      scrollTo(0, this.listScroll);
      focusOn(this.content, `[data-row="${CSS.escape(before.message)}"]`);
    }
  }

  /** Changes the address, and adds nothing to the history. @param {Partial<Address>} change */
  replace(change) {
    const address = { ...this.address, ...change };
    history.replaceState(null, "", href(address));
    this.show(address);
  }

  /** @param {boolean} fresh Whether to read the broker even if there is a snapshot. */
  async find(fresh = false) {
    const [earlier, search] = [this.search, new Search(this.address, () => this.draw())];
    const isSame = JSON.stringify(earlier?.filter) === JSON.stringify(search.filter);
    [this.search, this.earlier] = [search, isSame && !fresh ? earlier : undefined];
    this.mayRead ||= fresh;
    if (fresh && this.opened) this.opened = new OpenedMessage(this.opened.name, () => this.draw());
    search.start({ fresh, mayRead: this.mayRead }, earlier);
    this.draw();
    await search.finished;
  }

  /** For a person who comes from the list of queues, and expects the count that it gave. */
  async refreshIfStale() {
    const { search } = this;
    await search?.finished;
    if (search !== this.search || !search?.snapshot || search.readsBroker || this.leaving.aborted) return;
    const depth = statusOf(this.queue.name)?.depths?.dead;
    if (!search.whole || depth !== search.snapshot.depth) await this.find(true);
  }

  /** @param {Verb} verb @param {Choice} choice */
  async act(verb, choice) {
    const result = await act(this.about, this.address, verb, choice);
    if (!result || verb === "export" || this.leaving.aborted) return;
    this.selected.clear();
    const failed = result.failed > 0 ? ` ${number(result.failed)} failed again.` : "";
    this.outcome = result.done > 0 ? result.words + failed : "";
    if (result.done > 0) this.replace({ message: undefined });
    await this.find(result.done < choice.count || result.failed > 0);
    const { search } = this;
    if (this.leaving.aborted) return;
    if (result.done > 0 && search?.narrowed && search.whole && search.groups.length === 0)
      this.replace({ contains: undefined, since: undefined, group: undefined });
    if (document.activeElement === document.body) focusOn(document.body, "main");
  }

  draw() {
    const { search, address, opened } = this;
    if (!search || this.leaving.aborted) return;
    const shown = (search.running && !search.readsBroker && this.earlier) || search;
    const group = shown.groups.find(({ id }) => id === address.group) ?? shown.groups[0];
    const refresh = () => {
      this.outcome = "";
      void this.find(true);
    };
    const exportAll = address.view === "retries" ? undefined : () => this.act("export", chooseAll(search));
    opened?.findIn(search);
    const pane =
      opened && (opened.message || search.running || opened.asked)
        ? this.messagePane(opened, search)
        : group && this.groupPane(group, shown);
    refill(
      this.content,
      summary(search, { refresh, exportAll }),
      this.outcome && el("p", { class: "outcome" }, this.outcome),
      pane
        ? el(
            "div",
            { class: "columns", "data-opened": Boolean(opened) },
            group && groupList(address, shown.groups, group),
            el("section", { class: "card pane" }, ...pane),
          )
        : nothingFound(search, refresh),
    );
  }

  /** @param {Verb[]} verbs @param {string} which @param {() => Choice} choose */
  buttons(verbs, which, choose) {
    return verbs.map((verb) => {
      const { imperative, style } = VERBS[verb];
      const label = verb === "retry-now" ? `Retry${which} now` : imperative + which;
      return button(label, () => this.act(verb, choose()), { class: style, "data-key": verb });
    });
  }

  /** @param {Group} group @param {Search} search */
  groupPane(group, search) {
    const { selected, address } = this;
    const messages = search.samples.get(group.id) ?? [];
    const some = messages.filter(({ key }) => selected.has(key));
    const choose = () => (some.length > 0 ? chooseMessages(search, some) : chooseGroup(search, group));
    const which = some.length > 0 ? ` ${number(some.length)} selected` : " group";
    /** @param {string[]} keys @param {boolean} checked */
    const select = (keys, checked) => {
      for (const key of keys) selected[checked ? "add" : "delete"](key);
      this.replace({ group: group.id });
    };
    const waiting = address.view === "retries";
    return [
      el(
        "div",
        { class: "bar" },
        el("h2", {}, waiting ? "Waiting to retry" : whyDead(group)),
        el("span", { class: "quiet gap" }, group.oldest && `The oldest failed ${ago(group.oldest)}`),
        ...this.buttons(waiting ? ["retry-now"] : ["replay", "export", "purge"], which, choose),
      ),
      ...messageTable(address, group, messages, selected, select),
    ];
  }

  /** @param {OpenedMessage} opened @param {Search} search */
  messagePane(opened, search) {
    const { message, error } = opened;
    const back = el(
      "a",
      { class: "button back", href: href({ ...this.address, message: undefined }) },
      "← Back",
    );
    const gone = "It may have been replayed, retried or purged since this link was made.";
    return [
      el(
        "div",
        { class: "bar", "data-key": "message" },
        back,
        el("h2", { class: "gap" }, message?.id),
        ...(message ? this.messageButtons(message, search) : []),
      ),
      error && notice("error", error),
      message
        ? messageView(message, opened.asked ? undefined : () => opened.load(search), opened.loading)
        : search.running || opened.loading
          ? blank("Looking for it…")
          : !error && blank("That message is not here", el("p", {}, gone)),
    ];
  }

  /** @param {Message} message @param {Search} search */
  messageButtons(message, search) {
    const choose = () => chooseMessages(search, [message]);
    if (message.state) return this.buttons(["retry-now"], "", choose);
    const locked = !message.whole || message.binary;
    const edit = button("Edit and replay", () => this.act("replay", { ...choose(), body: message.body }), {
      disabled: locked,
      title: locked && "Only a text body that is fully loaded can be edited",
    });
    return this.buttons(["replay", "purge"], "", choose).toSpliced(1, 0, edit);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { key, target } = event;
    // A dialog may have taken this key to close. It stays in the page for a moment after that.
    if (event.defaultPrevented || document.querySelector("dialog[open]")) return;
    if (!(target instanceof Element) || target.closest("dialog, select, [type=search]")) return;
    if (key === "/") {
      this.form.focus();
    } else if (key === "Escape" && this.opened) {
      location.hash = href({ ...this.address, message: undefined });
    } else if ((key === "ArrowDown" || key === "ArrowUp") && target.matches("[data-row]")) {
      focusNeighbour(target, key === "ArrowDown" ? 1 : -1);
    } else {
      return;
    }
    event.preventDefault();
  }
}
