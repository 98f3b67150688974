/** Markup in every field that a user, a model or an API fills stays text, on every page. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, afterEach, test } from "node:test";

import { assertQuiet, launch, newPage, press, sees } from "./browser.js";
import { MARKUP, startMock } from "./mock.js";
import { Scene } from "./scene.js";

const mock = await startMock();
const scene = new Scene(mock.url);
const quoted = JSON.stringify(MARKUP);
// A budget in dollars refuses a model with no price, so there is none here.
scene.write("tm.yaml", readFileSync(`${scene.root}/tm.yaml`, "utf8").replace(/.*usd:.*\n/, ""));
const parameters = { properties: { [MARKUP]: { type: "string", description: MARKUP }, choice: { enum: [MARKUP], default: MARKUP } } };
const echo = { description: MARKUP, parameters, args_fixture: { [MARKUP]: MARKUP }, request: { service: "billing", path: "/markup" } };
scene.write("tools/echo.json", JSON.stringify({ ...echo, postprocess: `ctx.log(${quoted})` }));
scene.write("tools/fail.json", JSON.stringify({ description: MARKUP, handler: `throw new Error(${quoted})` }));
const expect = { error: false };
scene.write("tests/markup.json", JSON.stringify({ cases: [{ name: MARKUP, tool: "fail", expect }, { name: `${MARKUP} 2`, tool: "echo", expect }] }));
const [browser] = await Promise.all([launch(), scene.serve()]);
const page = await newPage(browser, scene.url);
after(() => browser.close().finally(() => scene.stop().finally(mock.close)));
afterEach(() => assertQuiet());

const texts = { name: MARKUP, description: MARKUP, customSystemPrompt: MARKUP, reason: MARKUP };
const { agentId } = (await scene.mcp("agents_save", { ...texts, provider: "gateway", model: MARKUP, toolNames: ["echo"] })).agent;
await scene.mcp("agents_save", { agentId: (await scene.mcp("agents_save", { name: "Cli" })).agent.key, provider: "shell", cliOptions: [MARKUP], envVars: { A: `${MARKUP} hidden` }, ...texts });
await page.goto(scene.link);
await sees(page, "#roster", MARKUP);

/** @param {string} selector Where the markup must be, as text. */
async function staysText(selector) {
  await page.locator(selector, { hasText: "<img class=injected" }).first().waitFor({ state: "attached" });
  assert.equal(await page.locator(".injected, body script").count(), 0, page.url());
}

test("in forms, and in what they show of a reply", async () => {
  await page.goto(`/agents/${agentId}/settings`);
  for (const name of ["name", "description", "customSystemPrompt", "model"]) assert.equal(await page.locator(`[name=${name}]`).inputValue(), MARKUP);
  assert.ok((await page.title()).startsWith(MARKUP));
  await page.getByLabel("Skills").fill(MARKUP);
  await press(page, "Save");
  await staysText(".report");
  await press(page, "Delete");
  await staysText("#question");
  for (const tool of ["echo", "fail"]) {
    await page.goto(`/tools/${tool}`);
    await staysText("tm-tool form");
    await press(page, "Run");
    await staysText(".outcome");
  }
});

test("in a chat, while it streams and afterwards", async () => {
  await page.goto(`/agents/${agentId}`);
  let release = () => {};
  mock.gate = new Promise((resolve) => (release = resolve));
  await page.getByLabel("Message").fill(MARKUP);
  await press(page, "Send");
  await sees(page, ".answer", "</pre><img");
  await staysText(".gist");
  release();
  await staysText(".exchange:has(.meta) .answer");
  await staysText(".wire .facts");
});

test("in lists, traces, results, charts, diffs and requests", async () => {
  const { debugId } = await scene.mcp("run_agent_test", { agentKey: agentId, input: MARKUP, userId: MARKUP });
  await scene.tm("test", "markup");
  await scene.mcp("update_agent_system_prompt", { agentId, systemPrompt: `${MARKUP}\n${MARKUP}`, reason: MARKUP });
  const { sessionId } = await scene.mcp("agents_spawn", { agentId: "cli", prompt: MARKUP });
  const ofAgents = ["/agents", `/agents/${agentId}/history`, "/agents/cli/settings", "/new-agent?copy=cli", `/agents/${agentId}?run=${debugId}`];
  const ofRuns = [`/runs?user=${encodeURIComponent(MARKUP)}`, `/runs/${debugId}`, `/runs/${debugId}/test`];
  for (const path of [...ofAgents, ...ofRuns, "/tools", "/tests", "/usage", "/approvals", `/sessions/${sessionId}`]) {
    await page.goto(path);
    await staysText("#main");
  }
  await press(page, "Approve");
  await sees(page, ".screen", "ready");
  await page.keyboard.insertText(MARKUP);
  await staysText(".screen");
  await page.goto(`/agents/${encodeURIComponent(MARKUP)}`);
  await staysText("#main");
  assertQuiet(404);
});
