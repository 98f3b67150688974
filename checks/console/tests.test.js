/** The console shows how reliable a case is, and what a proposed prompt does to the cases. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { audit, press, sees } from "./browser.js";
import { openConsole } from "./setup.js";

const cases = [
  { name: "moody", tool: "moody", repeat: 10, min_pass: 5, expect: { result: "/1" } },
  { name: "looks it up", agent: "support", input: "Is INV-1 paid?", expect: { max_tokens: 1400 } },
];

const { mock, scene, page } = await openConsole((scene) => {
  scene.write("tools/moody.yaml", `description: Moody\nhandler: |\n  return "/" + (await ctx.fetch("/count", {service: "billing"})).body`);
  scene.write("tests/billing.yaml", JSON.stringify({ cases }));
});

test("a case that passed 6 of 10 is marked as flaky", async () => {
  mock.counts = [1, 1, 0, 1, 0, 1, 0, 1, 0, 1];
  await scene.tm("test", "moody");
  await page.goto("/tests");
  await sees(page, "tbody .badge.warn", "Flaky: 6 of 10");
  await sees(page, ".tiles", /Flaky\s*1/);
  await sees(page, ".rail", "pass^1 60% · pass^2 33%");
  await audit(page, "tests-flaky");
});

test("a proposal for a file shows its comparison, and approving it on a server gives a patch", async () => {
  const file = join(scene.root, "agents/support.md");
  const before = readFileSync(file, "utf8");
  const systemPrompt = "Answer at very great length. ".repeat(60);
  const { versionId } = await scene.mcp("update_agent_system_prompt", { agentId: "support", systemPrompt });
  await page.goto("/approvals");
  await sees(page, ".approval .facts", /approving gives a patch for agents\/support\.md[^]*not yet/);

  await scene.mcp("compare", { a: "support", b: versionId });
  await sees(page, ".approval .facts", /0 of 5 runs pass, from 5[^]*it passes less often[^]*Worse\s*looks it up: 0 of 5, from 5/);
  await audit(page, "approval-compared");

  await press(page, "Approve");
  await sees(page, '[aria-label="Patch"]', /^--- a\/agents\/support\.md[^]*\+Answer at very great length/);
  assert.equal(readFileSync(file, "utf8"), before);
  await audit(page, "approval-patch");
});
