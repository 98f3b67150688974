// What the suite leaves out: a call that reports progress has become a stream, and must still count
// against `limits.concurrent_runs`, and still end when it is cancelled. Usage: node streams.js URL

/* global fetch */
import assert from "node:assert/strict";
import { argv } from "node:process";

const url = argv[2];
const headers = {
  accept: "application/json, text/event-stream",
  "content-type": "application/json",
  "mcp-protocol-version": "2025-11-25",
  "mcp-session-id": "streams",
};

/** @param {object} message */
const post = (message) =>
  fetch(`${url}/mcp/tools`, { method: "POST", headers, body: JSON.stringify({ jsonrpc: "2.0", ...message }) });

const runsInFlight = async () => /^tm_runs_in_flight (\d+)$/m.exec(await (await fetch(`${url}/metrics`)).text())?.[1];

const params = { name: "never_ends", _meta: { progressToken: "p" } };
const call = await post({ id: 1, method: "tools/call", params });
assert.equal(await runsInFlight(), "1");
await post({ method: "notifications/cancelled", params: { requestId: 1 } });
const events = await call.text();
assert.match(events, /"progressToken":"p","progress":1/);
assert.doesNotMatch(events, /"result"|"error"/);
assert.equal(await runsInFlight(), "0");
