// An invoice API and a stand-in for a model in the `openai-chat` format, on loopback.

import { createServer } from "node:http";
import { stdout } from "node:process";
import { json } from "node:stream/consumers";

/** @typedef {{messages: {role: string, content: string}[], tools?: unknown[]}} Chat */

/**
 * With tools, it looks up the invoice that the user named and repeats the result.
 * Without, it repeats the user's first three words.
 *
 * @param {Chat} chat
 */
function reply({ messages, tools }) {
  const last = messages[messages.length - 1];
  if (last.role === "tool") return { content: `Found ${last.content}` };
  if (!tools) return { content: last.content.split(" ").slice(0, 3).join(" ") };
  const call = { name: "getInvoice", arguments: JSON.stringify({ id: last.content }) };
  return { tool_calls: [{ id: "c0", type: "function", function: call }] };
}

/** @param {Chat} chat */
function completion(chat) {
  const message = { role: "assistant", ...reply(chat) };
  return {
    choices: [{ index: 0, message, finish_reason: message.tool_calls ? "tool_calls" : "stop" }],
    usage: { prompt_tokens: 10, completion_tokens: 5, total_tokens: 15 },
  };
}

const server = createServer(async (request, response) => {
  const body =
    request.method === "POST"
      ? completion(/** @type {Chat} */ (await json(request)))
      : { id: request.url?.replace("/invoices/", ""), status: "paid" };
  response.setHeader("content-type", "application/json").end(JSON.stringify(body));
});

server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  stdout.write(`listening on http://127.0.0.1:${port}\n`);
});
