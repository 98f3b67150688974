// Drives `tm mcp` and the library's example with the official TypeScript clients.
// Usage: node clients.js TM EMBED WORKSPACE

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { argv, stdout } from "node:process";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/stdio.js";

/**
 * @typedef {{command: string, args: string[]}} Program
 * @typedef {Client | ClientV1} AnyClient
 * @typedef {(program: Program) => Promise<{client: AnyClient, revision: string | undefined}>} Connect
 */

const [tm, embed, workspace] = argv.slice(2);
const identity = { name: "check", version: "0" };
const invoice = { id: "INV-7", status: "paid", paid: true };

/** @type {Connect} */
async function connectV1(program) {
  const client = new ClientV1(identity);
  /** @type {string | undefined} */
  let revision;
  // This client tells the revision only to its transport.
  const setProtocolVersion = (/** @type {string} */ agreed) => void (revision = agreed);
  await client.connect(Object.assign(new TransportV1(program), { setProtocolVersion }));
  return { client, revision };
}

/** @type {(mode: "legacy" | "auto") => Connect} */
const connectV2 = (mode) => async (program) => {
  const client = new Client(identity, { versionNegotiation: { mode } });
  await client.connect(new StdioClientTransport(program));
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
const servers = [
  { scenario: workbench, command: tm, args: ["-C", workspace, "mcp"] },
  { scenario: workspaceTools, command: tm, args: ["-C", workspace, "mcp", "--tools"] },
  { scenario: embedded, command: embed, args: [workspace, "mcp"], env: { PATH: workspace } },
  { scenario: embeddedTools, command: embed, args: [workspace, "mcp-tools"] },
];

for (const { name, connect, expected } of clients) {
  for (const { scenario, ...program } of servers) {
    const { client, revision } = await connect(program);
    try {
      assert.equal(revision, expected);
      await scenario(client);
    } finally {
      await client.close();
    }
    stdout.write(`${name} on ${revision}: ${scenario.name} passed\n`);
  }
}

const direct = JSON.parse(execFileSync(embed, [workspace], { encoding: "utf8" }));
assert.equal(direct.answer, "Short enough already");
assert.deepEqual(direct.toolCalls, [{ tool: "countWords", args: { text: direct.input }, status: "success" }]);
stdout.write("examples/embed, run directly, passed\n");
