import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { after, test } from "node:test";

import { JSDOM } from "jsdom";

// Mermaid looks for a page when it loads.
const { window } = new JSDOM();
Object.assign(globalThis, { window, document: window.document });
const { default: mermaid } = await import("mermaid");

const AWKWARD_NAMES = [
  "end",
  'say "hi"',
  "a-->b",
  "x)] --> y[(z",
  "a|b;c",
  "<img src=x onerror=alert(1)>",
  "&amp; #quot; #35;",
  "```",
  "`*a*` __b__ [c](d)",
  "%%{init: {}}%% %% comment",
  "direction TB",
  "style a fill:#f00;",
  "fa:fa-user $$x$$",
  "back\\slash\\n",
  "1. list",
  " two  spaces ",
  "заказы 注文 🐇",
];

const folder = mkdtempSync(join(tmpdir(), "backstop-mermaid-"));
after(() => rmSync(folder, { recursive: true }));

/** The diagrams that a command prints for a file. Nothing may stand outside their fences. */
function diagrams(command, flag, content) {
  const file = join(folder, "input.json");
  writeFileSync(file, JSON.stringify(content));
  const args = [command, flag, file, "--format", "mermaid"];
  const { stdout, stderr } = spawnSync(process.env.BACKSTOP_BIN, args, { encoding: "utf8", env: {} });
  const fence = /^```mermaid\n([^`]*)```$/gm;
  assert.equal(stderr + stdout.replace(fence, "").trim(), "");
  return [...stdout.matchAll(fence)].map((match) => match[1]);
}

/** A label as a reader sees it. Mermaid keeps entities behind placeholders until it draws. */
function shown(label) {
  const element = window.document.createElement("div");
  element.innerHTML = label.replaceAll("ﬂ°°", "&#").replaceAll("¶ß", ";");
  assert.equal(element.querySelector(":not(br)"), null);
  return element.firstChild?.textContent ?? "";
}

/** Each edge as [from, label, to], with the first line of each node. */
async function edges(diagram) {
  assert.ok(diagram.length <= mermaid.mermaidAPI.getConfig().maxTextSize);
  await mermaid.parse(diagram);
  const { db } = await mermaid.mermaidAPI.getDiagramFromText(diagram);
  const node = (id) => shown(db.getVertices().get(id).text);
  return db.getEdges().map((edge) => [node(edge.start), shown(edge.text), node(edge.end)]);
}

const plan = (queues) => diagrams("plan", "--config", { queues });
const doctor = (queues) => diagrams("doctor", "--definitions", { queues });
const deadLettersTo = (key) => ({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": key });

test("the parser refuses a name that is not escaped", async () => {
  await assert.rejects(edges('flowchart LR\n  n0[("say "hi")]")] --> n1\n'), /Parse error/);
});

for (const name of AWKWARD_NAMES) {
  test(`plan draws the whole flow of ${name}`, async () => {
    const retry = { maxRetries: 4, delays: ["1s", "5s"] };
    const declare = { bindings: [{ exchange: name, routingKey: name }] };
    const [diagram] = plan({ [name]: { retry, declare } });
    const deferred = `${name}.retry.deferred.*`;
    assert.deepEqual(await edges(diagram), [
      ["publish", "", name],
      [name, name, name],
      [name, "prefetch 16", "POST /"],
      ["POST /", "2xx", "ack"],
      ["POST /", "retry 1", `${name}.retry.1s`],
      [`${name}.retry.1s`, "after 1s", `${name}.retry.due`],
      ["POST /", "retry 2 to 4", `${name}.retry.5s`],
      [`${name}.retry.5s`, "after 5s", `${name}.retry.due`],
      [`${name}.retry.due`, "prefetch 16", "POST /"],
      [`${name}.retry.due`, "last attempts, while the app is unhealthy", deferred],
      [deferred, "once it works, or after 1h", "POST /"],
      ["POST /", "5 failures, with 16s of waiting", `${name}.dlq`],
      ["POST /", "status 400, 422", `${name}.dlq`],
      [`${name}.dlq`, "backstop dlq replay", `${name}.retry.due`],
    ]);
  });

  test(`plan draws the broadcast of ${name}, and publishing to it`, async () => {
    const queues = { [name]: { broadcast: { exchange: name, routingKeys: [name] } } };
    const drawn = diagrams("plan", "--config", { queues, publish: { exchanges: [name, ""] } });
    const [broadcast, publishing] = await Promise.all(drawn.map(edges));
    assert.deepEqual(broadcast, [
      ["publish", "", name],
      [name, name, `${name}.replica.<id>`],
      [`${name}.replica.<id>`, "prefetch 16", "POST /"],
      ["POST /", "2xx", "ack"],
      ["POST /", "any failure", "logged and dropped"],
    ]);
    assert.deepEqual(publishing, [
      ["the app", "up to 16MiB", "POST /v1/publish"],
      ["POST /v1/publish", "confirmed", `exchange ${name}`],
      ["POST /v1/publish", "confirmed", "the default exchange"],
    ]);
  });

  test(`doctor draws a cycle through ${name}`, async () => {
    const [diagram] = doctor([{ name, arguments: deadLettersTo(name) }]);
    assert.deepEqual(await edges(diagram), [
      ["error: dead-letter-cycle, in vhost /", "", name],
      [name, "when dead-lettered", "the default exchange"],
      ["the default exchange", `key ${name}`, name],
    ]);
  });
}

test("an ordered queue waits in place, and each rule has a diagram", async () => {
  const rules = [{ match: { type: '"]' }, retry: { maxRetries: 0 } }];
  const [rule, usual] = await Promise.all(plan({ q: { ordered: true, rules } }).map(edges));
  assert.deepEqual(rule[1], ["q", 'prefetch 1, where the type is "]', "POST /"]);
  assert.deepEqual(usual[4], ["wait 1s in place", "after 1s", "POST /"]);
  assert.deepEqual(usual.at(-1), ["q.dlq", "backstop dlq replay", "q"]);
});

test("a pulled queue has no POST, and a batch says its size", async () => {
  const [batch, pull] = plan({ a: { batch: {} }, b: { pull: true, retry: { maxRetries: 0 } } });
  assert.deepEqual((await edges(batch))[1], ["a", "prefetch 200", "POST /"]);
  assert.match(batch, /batches of up to 50/);
  assert.deepEqual((await edges(pull)).filter(([from]) => from === "the app pulls"), [
    ["the app pulls", "the app acks", "ack"],
    ["the app pulls", "1 failure, with 0s of waiting", "b.dlq"],
    ["the app pulls", "the app dead-letters it", "b.dlq"],
  ]);
});

test("the largest schedule fits Mermaid's limits", async () => {
  const delays = Array.from({ length: 1000 }, (_, n) => `${(n % 64) + 1}s`);
  const [diagram] = plan({ ['"'.repeat(240)]: { retry: { maxRetries: 1000, delays } } });
  assert.equal((await edges(diagram)).filter(([, label]) => label.startsWith("after")).length, 64);
});

test("doctor draws line breaks in names, and a broker with no findings", async () => {
  const name = "a\n```\nb";
  const [diagram] = doctor([{ name, arguments: deadLettersTo("") }]);
  assert.equal((await edges(diagram))[1][0], "a\\n```\\nb");
  assert.deepEqual(await Promise.all(doctor([]).map(edges)), [[]]);
});
