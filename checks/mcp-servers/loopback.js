// All that the check reaches over HTTP: a mock model, a page, and MCP servers of both eras.
import console from "node:console";
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { NodeStreamableHTTPServerTransport, toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { makeServer } from "./modern.js";

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @typedef {{messages: {role: string, content: string}[]}} Chat */

const PAGE = `<!doctype html><title>Counter</title><h1>Closed</h1>
<button onclick="document.querySelector('h1').textContent = 'Opened ' + 6 * 7">Open</button>`;

/**
 * Makes the calls that the user lists, one `tool {arguments}` on each line, then repeats their results.
 * @param {Chat} chat
 */
function nextMessage({ messages }) {
  const script = messages.find((it) => it.role === "user")?.content.trim().split("\n") ?? [];
  const results = messages.filter((it) => it.role === "tool").map((it) => it.content);
  const [name, ...args] = script[results.length]?.split(" ") ?? [];
  if (!name) {
    return { role: "assistant", content: results.join("\n") };
  }
  const call = { id: `c${results.length}`, type: "function", function: { name, arguments: args.join(" ") } };
  return { role: "assistant", content: null, tool_calls: [call] };
}

const modern = toNodeHandler(createMcpHandler(({ era }) => makeServer(era), { legacy: "reject" }));

/** @type {Map<unknown, NodeStreamableHTTPServerTransport>} */
const sessions = new Map();

/**
 * The handshake revisions, with a session for each client.
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 */
async function withSessions(request, response) {
  const known = sessions.get(request.headers["mcp-session-id"]);
  if (known) {
    return known.handleRequest(request, response);
  }
  /** @type {NodeStreamableHTTPServerTransport} */
  const transport = new NodeStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => void sessions.set(id, transport),
  });
  await makeServer("legacy").connect(transport);
  return transport.handleRequest(request, response);
}

const server = createServer(async (request, response) => {
  if (request.url === "/v1/chat/completions") {
    const message = nextMessage(/** @type {Chat} */ (await json(request)));
    const choice = { index: 0, message, finish_reason: message.tool_calls ? "tool_calls" : "stop" };
    response.end(JSON.stringify({ choices: [choice], usage: { prompt_tokens: 1, completion_tokens: 1 } }));
  } else if (!request.url?.startsWith("/mcp")) {
    response.writeHead(200, { "content-type": "text/html" }).end(PAGE);
  } else if (request.headers.authorization !== "Bearer not-a-real-token") {
    response.writeHead(401).end();
  } else {
    await (request.url === "/mcp" ? modern : withSessions)(request, response);
  }
});

server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on http://127.0.0.1:${port}`);
});
