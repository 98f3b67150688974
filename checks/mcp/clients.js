// Drives `tm mcp`, `tm serve` and the library's example with the official TypeScript clients.
// Usage: node clients.js TM EMBED WORKSPACE URL TOKEN

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { argv, stdout } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { URL } from "node:url";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as HttpV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

/**
 * @typedef {{command: string, args: string[], env?: Record<string, string>} | {url: URL}} Target
 * @typedef {Client | ClientV1} AnyClient
 * @typedef {(target: Target) => Promise<{client: AnyClient, revision: string | undefined}>} Connect
 */

const [tm, embed, workspace, url, token] = argv.slice(2);
const identity = { name: "check", version: "0" };
const invoice = { id: "INV-7", status: "paid", paid: true };
const remote = { TM_SERVER: url, TM_TOKEN: token };
const withToken = { requestInit: { headers: { authorization: `Bearer ${token}` } } };

/** @type {(string | undefined)[]} The tool's description, each time that a client has heard of a change. */
const heard = [];
/** @type {(error: Error | null, tools: {description?: string}[] | null) => void} */
const onChanged = (error, tools) => void heard.push(error?.message ?? tools?.[0].description);
const listChanged = { tools: { onChanged } };

/** @type {Connect} */
async function connectV1(target) {
  const client = new ClientV1(identity, { listChanged });
  if ("url" in target) {
    const transport = new HttpV1(target.url, withToken);
    await client.connect(transport);
    return { client, revision: transport.protocolVersion };
  }
  /** @type {string | undefined} */
  let revision;
  // This client tells the revision only to its transport.
  const setProtocolVersion = (/** @type {string} */ agreed) => void (revision = agreed);
  await client.connect(Object.assign(new TransportV1(target), { setProtocolVersion }));
  return { client, revision };
}

/** @type {(mode: "legacy" | "auto") => Connect} */
const connectV2 = (mode) => async (target) => {
  const client = new Client(identity, { versionNegotiation: { mode }, listChanged });
  await client.connect(
    "url" in target ? new StreamableHTTPClientTransport(target.url, withToken) : new StdioClientTransport(target),
  );
  return { client, revision: client.getNegotiatedProtocolVersion() };
};

/**
 * The result as read from its text, which must agree with its structure.
 *
 * @param {AnyClient} client
 * @param {string} name
 * @param {Record<string, unknown>} args
 */
async function call(client, name, args) {
  const result = await client.callTool({ name, arguments: args });
  const [{ text }] = /** @type {{text: string}[]} */ (result.content);
  const reply = JSON.parse(text);
  assert.deepEqual(result.structuredContent, reply);
  assert.equal(result.isError, reply.status === "error");
  return reply;
}

/** @param {AnyClient} client */
async function workbench(client) {
  const { tools } = await client.listTools();
  assert.ok(tools.some((tool) => tool.name === "run_agent_test"));

  const run = await call(client, "run_agent_test", { agentKey: "clerk", input: "INV-7", userId: 7 });
  assert.equal(run.answer, `Found ${JSON.stringify(invoice)}`);
  assert.deepEqual(run.toolCalls, [{ tool: "getInvoice", args: { id: "INV-7" }, status: "success" }]);
  assert.deepEqual(run.usage, { prompt_tokens: 20, completion_tokens: 10, total_tokens: 30 });
  assert.equal((await call(client, "inspect_agent_debug", { debugId: run.debugId })).userId, "7");

  const missing = await call(client, "run_agent_test", { agentKey: "nope", input: "Hello" });
  assert.equal(missing.error, "Agent not found: 'nope'. Use list_agents to get available keys.");
  await assert.rejects(client.callTool({ name: "nope", arguments: {} }), { code: -32602 });
}

/** @param {AnyClient} client */
async function workspaceTools(client) {
  const { tools } = await client.listTools();
  assert.deepEqual(
    tools.map((tool) => [tool.name, tool.annotations?.readOnlyHint]),
    [["getInvoice", true]],
  );
  assert.deepEqual(await call(client, "getInvoice", { id: "INV-7" }), invoice);
}

/** @param {AnyClient} client */
async function syncedTools(client) {
  await workspaceTools(client);
  const [file, description] = [`${workspace}/tools/getInvoice.yaml`, `Edit ${randomUUID()}`];
  writeFileSync(file, readFileSync(file, "utf8").replace(/^description: .*/, `description: ${description}`));
  execFileSync(tm, ["-C", workspace, "sync"], { env: remote });
  for (let tries = 0; !heard.includes(description); tries++) {
    assert.ok(tries < 600, `No word of '${description}', only of: ${heard}`);
    await sleep(100);
  }
}

/** @param {AnyClient} client */
async function embedded(client) {
  const input = "This text has more words than the editor lets through";
  const run = await call(client, "run_agent_test", { agentKey: "editor", input });
  assert.equal(run.answer, "This text has");
  assert.equal(run.usage.total_tokens, 15);
  const counted = await call(client, "test_tool", { tool: "countWords", args: { text: input } });
  assert.deepEqual(counted.result, { words: 10 });
  // No `tm` is on the PATH, so this tool's hook shows that the example is its own script worker.
  const hooked = await call(client, "test_tool", { tool: "getInvoice", args: { id: "INV-7" } });
  assert.deepEqual(hooked.result, invoice);
}

/** @param {AnyClient} client */
async function embeddedTools(client) {
  const { tools } = await client.listTools();
  assert.deepEqual(tools.map((tool) => tool.name).sort(), ["countWords", "getInvoice"]);
  assert.deepEqual(await call(client, "countWords", { text: "One two" }), { words: 2 });
}

const clients = [
  { name: "@modelcontextprotocol/sdk", connect: connectV1, expected: "2025-11-25" },
  { name: "@modelcontextprotocol/client", connect: connectV2("legacy"), expected: "2025-11-25" },
  { name: "@modelcontextprotocol/client", connect: connectV2("auto"), expected: "2026-07-28" },
];
/** @type {(Target & {scenario: (client: AnyClient) => Promise<void>, door?: string})[]} */
const servers = [
  { scenario: workbench, command: tm, args: ["-C", workspace, "mcp"] },
  { scenario: workspaceTools, command: tm, args: ["-C", workspace, "mcp", "--tools"] },
  { scenario: embedded, command: embed, args: [workspace, "mcp"], env: { PATH: workspace } },
  { scenario: embeddedTools, command: embed, args: [workspace, "mcp-tools"] },
  { scenario: workbench, door: "HTTP", url: new URL("/mcp", url) },
  { scenario: syncedTools, door: "HTTP", url: new URL("/mcp/tools", url) },
  // Outside the workspace, so that only the server can answer.
  { scenario: workbench, door: "the relay", command: tm, args: ["-C", "/", "mcp"], env: remote },
  { scenario: syncedTools, door: "the relay", command: tm, args: ["-C", "/", "mcp", "--tools"], env: remote },
];

for (const { name, connect, expected } of clients) {
  for (const { scenario, door = "stdio", ...target } of servers) {
    const { client, revision } = await connect(target);
    try {
      assert.equal(revision, expected);
      await scenario(client);
    } finally {
      await client.close();
    }
    stdout.write(`${name} on ${revision} over ${door}: ${scenario.name} passed\n`);
  }
}

const direct = JSON.parse(execFileSync(embed, [workspace], { encoding: "utf8" }));
assert.equal(direct.answer, "Short enough already");
assert.deepEqual(direct.toolCalls, [{ tool: "countWords", args: { text: direct.input }, status: "success" }]);
stdout.write("examples/embed, run directly, passed\n");
