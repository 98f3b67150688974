/** A billing API, and a stand-in for a hosted model that streams. */

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/** Closes each kind of quote and element that it might land in. */
export const MARKUP = `"'></textarea></title></pre><img class=injected src=x onerror=alert(1)><script>alert(1)</script>`;

const MARKDOWN = [
  "# Summary\n\nIt is **paid**. See [the invoice](https://example.com/invoice), and not [this](javascript:alert(1)).",
  "- one\n- `two`",
  "| Id | Total |\n|---|--:|\n| A | 89.50 |",
  "![pixel](https://example.com/pixel.png?secret)\n\n```\nlet total = 1;\n```",
].join("\n\n");

/** @typedef {{role: string, content: string | {text?: string}[]}} Message */

/**
 * @param {Message[]} messages
 * @returns {string | [string, object][]} Words, or tools with their arguments.
 */
function reply(messages) {
  const asked = messages.filter((it) => it.role === "user").map(({ content }) => (typeof content === "string" ? content : content.map((part) => part.text).join("")));
  const [question = "", isAnswered] = [asked.at(-1), messages.at(-1)?.role === "tool"];
  const id = /INV-[\d-]*\d/.exec(question)?.[0];
  if (question.includes("Draw the chart")) return [["getChart", {}]];
  if (question.includes("not from the user")) return "It rises.";
  if (question.includes("<img")) return isAnswered ? MARKUP : [["echo", { [MARKUP]: MARKUP }]];
  if (question.includes("Summarise")) return MARKDOWN;
  if (question.includes("Compare")) return isAnswered ? "They are alike." : ["INV-slow", "INV-2"].map((id) => ["getInvoice", { id }]);
  if (!id) return `That is message ${asked.length} of this chat.`;
  if (question.includes("Send")) return isAnswered ? `I have sent ${id} to them.` : [["sendInvoice", { id, to: "kim@example.com" }]];
  return isAnswered ? `Yes. ${id} for Example Bakery is paid in full: 89.50 EUR.` : [["getInvoice", { id }]];
}

export async function startMock() {
  const mock = {
    url: "",
    /** @type {string[]} */
    posted: [],
    /** @type {string[]} The method and the path of each request to the API. */
    requests: [],
    /** @type {Message[]} What the model was sent last. */
    messages: [],
    /** @type {number[]} What the API answers to the next requests for `/count`. */
    counts: [],
    /** @type {Buffer} What the API answers for `/chart`. */
    chart: Buffer.alloc(0),
    /** The API waits for this before it answers about `INV-slow`. */
    slow: Promise.resolve(),
    /** The model waits for this after its first word. */
    gate: Promise.resolve(),
    close() {
      server.closeAllConnections();
      server.close();
    },
  };
  const server = createServer(async (request, response) => {
    const [path = "", body] = [request.url, await text(request)];
    if (!path.startsWith("/v1")) {
      mock.requests.push(`${request.method} ${path}`);
      if (request.method === "POST") mock.posted.push(body);
      if (path === "/count") return response.writeHead(200, { "content-type": "application/json" }).end(String(mock.counts.shift()));
      if (path === "/chart") return response.writeHead(200, { "content-type": "image/png" }).end(mock.chart);
      if (/INV-slow/i.test(path)) await mock.slow;
      const invoice = { id: path.split("/")[2], status: "paid", total: 89.5, currency: "EUR", customer: { name: "Example Bakery" } };
      const isMarkup = path.startsWith("/markup");
      response.writeHead(path.endsWith("INV-0") ? 404 : 200, { "content-type": "application/json", ...(isMarkup && { "x-note": MARKUP }) });
      return response.end(JSON.stringify(isMarkup ? { [MARKUP]: MARKUP } : request.method === "POST" ? { ok: true } : invoice));
    }
    const said = reply((mock.messages = JSON.parse(body).messages));
    /** @type {(delta: object, finish_reason?: string, usage?: object) => void} */
    const write = (delta, finish_reason, usage) => response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }], usage })}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    if (typeof said === "string") {
      for (const content of said.split(/(?= )/)) {
        write({ content });
        await mock.gate;
      }
    } else {
      write({ tool_calls: said.map(([name, args], index) => ({ index, id: `c${index}`, type: "function", function: { name, arguments: JSON.stringify(args) } })) });
    }
    write({}, typeof said === "string" ? "stop" : "tool_calls", { prompt_tokens: body.length >> 2, completion_tokens: 24 });
    return response.end("data: [DONE]\n\n");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  mock.url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
  return mock;
}
