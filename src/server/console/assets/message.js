// One dead letter in full.

/** @import {DeadLetter} from "./api.js" */
import { button, el, notice } from "./dom.js";
import { CAUTIONS, counted, whyDead, moment, number, pretty } from "./format.js";

/** @param {[string, string | null][]} pairs Those with no value are left out. */
function facts(pairs) {
  const rows = pairs.flatMap(([name, value]) =>
    value === null ? [] : [el("dt", {}, name), el("dd", {}, value)],
  );
  return el("dl", {}, ...rows);
}

/** @param {string} title @param {[string, string][]} pairs */
function table(title, pairs) {
  return pairs.length > 0 && el("div", { class: "coded" }, el("h3", {}, title), facts(pairs));
}

/**
 * @param {DeadLetter} message
 * @param {{back: () => void, replay: () => void, edit: () => void, purge: () => void, load?: () => void}} on
 */
export function messageView(message, on) {
  const editable = message.whole && !message.binary;
  return [
    el(
      "div",
      { class: "bar" },
      button("← Back", on.back, { "data-focus": "back" }),
      el("h2", { class: "gap" }, message.id),
      button("Replay", on.replay, { class: "primary" }),
      button("Edit and replay", on.edit, {
        disabled: !editable,
        title: !editable && "Only a whole text body can be edited",
      }),
      button("Purge", on.purge, { class: "danger" }),
    ),
    el(
      "div",
      { class: "message" },
      message.origin !== "backstop" && notice("warning", CAUTIONS[message.origin]),
      facts([
        ["Why", whyDead(message)],
        ["Last reason", message.reason],
        ["Detail", message.detail || null],
        ["First failed", moment(message.firstFailedAt)],
        ["Last failed", moment(message.lastFailedAt)],
        [
          "Tried",
          `${number(message.retryCount)} ${message.retryCount === 1 ? "retry" : "retries"}, ${counted(message.replayCount, "replay")}`,
        ],
        ["Exchange", message.exchange || "(the default)"],
        ["Routing key", message.routingKey],
      ]),
      el("h3", {}, `Body · ${counted(message.size, "byte")}${message.binary ? ", in base64" : ""}`),
      !message.whole &&
        notice(
          "warning",
          "It is large, so only part is shown. ",
          on.load ? button("Load more", on.load) : "Export it for the rest.",
        ),
      el("pre", { tabindex: 0, "aria-label": "Body" }, message.binary ? message.body : pretty(message.body)),
      table("Headers", message.headers),
      table("Properties", message.properties),
    ),
  ];
}
