// Asks for the token if one is needed, and shows the view that the address names.

import * as api from "./api.js";
import { blank, button, el, fill, notice } from "./dom.js";
import { showDeadLetters } from "./dead-letters.js";
import { showOverview } from "./overview.js";

const main = document.querySelector("main") ?? document.body;
let leaving = new AbortController();

/**
 * Reading dead letters moves them, so an address alone, which any site can link to, does not start it.
 * @param {api.About} about
 * @param {boolean} chosenHere
 */
function route(about, chosenHere) {
  leaving.abort();
  leaving = new AbortController();
  const name = new URLSearchParams(location.hash.slice(1)).get("dead-letters");
  const queue = about.queues.find((each) => each.name === name && each.deadLetterQueue !== null);
  document.title = queue ? `${queue.name} · Backstop` : "Backstop";
  if (queue) {
    showDeadLetters(main, about, queue, chosenHere, leaving.signal);
  } else {
    void showOverview(main, about, leaving.signal, (address) => {
      history.pushState(null, "", address);
      route(about, true);
    });
  }
  main.focus({ preventScroll: true });
}

function askForToken() {
  const input = el("input", {
    type: "password",
    "aria-label": "Token",
    required: true,
    pattern: "\\s*[ -~]+\\s*",
  });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    api.keepToken(input.value.trim());
    void start();
  };
  fill(
    main,
    blank(
      "This console needs a token",
      el("p", {}, "It is the content of the file named by ", el("code", {}, "listen.controlTokenFile"), "."),
      el("form", { submit }, input, el("button", { class: "primary" }, "Open")),
      api.hasToken() && notice("error", "That token was refused."),
    ),
  );
  input.focus();
}

async function start() {
  try {
    const about = await api.about();
    window.addEventListener("hashchange", () => route(about, false));
    route(about, false);
  } catch (error) {
    if (error instanceof api.Unauthorized) askForToken();
    else
      fill(
        main,
        blank("The console cannot start", notice("error", api.explain(error)), button("Try again", start)),
      );
  }
}

void start();
