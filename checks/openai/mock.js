// A shop, and a model that says what it was given. GET /refunds counts the refunds since it was last asked.
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {{type: string, text?: string, image_url?: {url: string}}} Part */
/** @typedef {{role: string, content: string | Part[] | null}} Message */

let refunds = 0;

/** @param {Message} message */
function partsOf({ content }) {
  return Array.isArray(content) ? content : [{ type: "text", text: content ?? "" }];
}

/**
 * The model's next turn: a text, or the name of the tool to call.
 * @param {Message[]} messages
 * @returns {Promise<{text: string} | {tool: string} | null>}
 */
async function turn(messages) {
  const last = messages.findLastIndex((message) => message.role === "user");
  const asked = partsOf(messages[last]).map((part) => part.text).join(" ");
  const hasCalled = last < messages.length - 1;
  if (asked.startsWith("Refund")) {
    if (!hasCalled) return { tool: "refund" };
    // The client gives up on its first try while this waits.
    if (asked.includes("slowly")) await sleep(3000);
    return asked.includes("fail") ? null : { text: "It is refunded." };
  }
  if (asked.includes("Look") && !hasCalled) return { tool: "getOrder" };
  const images = messages.flatMap(partsOf).flatMap((part) => part.image_url?.url.split(",")[1] ?? []);
  const hashes = images.map((image) => createHash("sha256").update(image, "base64").digest("hex"));
  const results = messages.filter((message) => message.role === "tool").map((it) => it.content);
  return { text: `I have the images [${hashes}] and the results [${results}].` };
}

const server = createServer(async (request, response) => {
  if (request.url !== "/v1/chat/completions") {
    const owner = request.headers.authorization === "Bearer key-of-ada-0123" ? "ada" : "a guest";
    const isCount = request.method === "GET" && request.url === "/refunds";
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify(isCount ? refunds : { owner }));
    refunds = isCount ? 0 : refunds + Number(request.method === "POST");
    return;
  }
  const { messages } = /** @type {{messages: Message[]}} */ (await json(request));
  const next = await turn(messages);
  if (!next) {
    response.writeHead(500).end('{"error": {"message": "The model is down"}}');
    return;
  }
  const deltas =
    "tool" in next
      ? [{ tool_calls: [{ index: 0, id: `c${messages.length}`, function: { name: next.tool, arguments: "{}" } }] }]
      : next.text.split(/(?<= )/).map((content) => ({ content }));
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const delta of deltas) response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta }] })}\n\n`);
  const choices = [{ index: 0, delta: {}, finish_reason: "tool" in next ? "tool_calls" : "stop" }];
  response.end(`data: ${JSON.stringify({ choices, usage: { prompt_tokens: 10, completion_tokens: 5 } })}\n\n`);
});

server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on http://127.0.0.1:${port}`);
});
