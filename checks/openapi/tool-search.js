// Measures tool search on Stripe's tools. Usage: tool-search.js TM DOCUMENT WORKSPACE REQUESTS...
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import console from "node:console";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { basename, join } from "node:path";
import process from "node:process";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { countTokens } from "gpt-tokenizer/encoding/o200k_base";

/** @typedef {{messages: {role: string, content: string}[], tools: unknown[]}} Chat */
/** @typedef {{request: string, query: string, tools: string[]}} Labelled */

const [tm, document, workspace, ...requestFiles] = process.argv.slice(2);
/** The least share of searches that must have the right tool among their five. */
const FLOOR = { query: 0.9, request: 0.25 };
const SEARCHES_PER_CHAT = 10;

/** @type {Chat[]} */
let chats = [];

// The model searches for each line of the user's message, and then ends.
const model = createServer(async (request, response) => {
  const chat = /** @type {Chat} */ (await json(request));
  chats.push(chat);
  const last = chat.messages[chat.messages.length - 1];
  const searches = last.role === "user" && chat.tools.length === 2 ? last.content.split("\n") : [];
  const calls = searches.map((query, id) => ({
    id: `c${id}`,
    type: "function",
    function: { name: "search_tools", arguments: JSON.stringify({ query }) },
  }));
  const message = { role: "assistant", ...(calls.length ? { tool_calls: calls } : { content: "Done." }) };
  const choices = [{ index: 0, message, finish_reason: calls.length ? "tool_calls" : "stop" }];
  response.setHeader("content-type", "application/json").end(JSON.stringify({ choices }));
});
await once(model.listen(0, "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (model.address()).port}`;

/** @param {string[]} args */
async function run(...args) {
  return JSON.parse((await promisify(execFile)(tm, ["-C", workspace, ...args, "--json"], { maxBuffer: 1 << 26 })).stdout);
}

/**
 * What the model was sent in one chat.
 * @param {string} agent
 * @param {string} message
 */
async function chat(agent, message) {
  chats = [];
  await run("test-chat", agent, message);
  return chats;
}

/** @param {Chat} sent */
const tokens = ({ messages, tools }) => countTokens(JSON.stringify({ messages, tools }));

/**
 * The result of each search, as the model reads it.
 * @param {string[]} queries
 */
async function search(queries) {
  const results = [];
  for (let start = 0; start < queries.length; start += SEARCHES_PER_CHAT) {
    const [, { messages }] = await chat("searching", queries.slice(start, start + SEARCHES_PER_CHAT).join("\n"));
    results.push(...messages.filter((it) => it.role === "tool").map((it) => it.content));
  }
  assert.equal(results.length, queries.length);
  return results;
}

mkdirSync(join(workspace, "agents"), { recursive: true });
writeFileSync(
  join(workspace, "tm.yaml"),
  `providers:\n  mock: {kind: openai-chat, base_url: "${url}"}\npresets:\n  default: {provider: mock, model: mock, stream: false}\n`,
);
const { imported } = await run("import", "openapi", document, "--service", "stripe", "--base-url", url);
for (const [name, setting] of Object.entries({ plain: false, searching: true })) {
  writeFileSync(join(workspace, `agents/${name}.md`), `---\ntools: ["stripe_*"]\ntool_search: ${setting}\n---\nYou help with billing.\n`);
}

const [[whole], [first]] = [await chat("plain", "Refund the last payment."), await chat("searching", "Refund the last payment.")];
assert.equal(whole.tools.length, imported);
const cut = 1 - tokens(first) / tokens(whole);
console.log(`The first call with ${imported} tools: ${tokens(whole)} tokens, and ${tokens(first)} with tool search: ${(100 * cut).toFixed(2)}% fewer`);
assert.ok(cut >= 0.95);

for (const file of requestFiles) {
  /** @type {Labelled[]} */
  const labelled = readFileSync(file, "utf8").trim().split("\n").map((line) => JSON.parse(line));
  for (const field of /** @type {const} */ (["query", "request"])) {
    const results = await search(labelled.map((it) => it[field]));
    const places = results.map((result, index) => {
      /** @type {{name: string}[]} */
      const found = JSON.parse(result).tools;
      assert.ok(found.length <= 5);
      return found.findIndex(({ name }) => labelled[index].tools.includes(name));
    });
    const [amongFive, atTop] = [places.filter((it) => it >= 0).length, places.filter((it) => it === 0).length];
    const median = results.map((it) => countTokens(it)).sort((left, right) => left - right)[results.length >> 1];
    console.log(`${basename(file)}, by ${field}: ${amongFive} of ${labelled.length} among five, ${atTop} first; a result has ${median} tokens`);
    assert.ok(amongFive >= FLOOR[field] * labelled.length);
  }
}
model.close();
