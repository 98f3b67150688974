/** The console gives right and whole answers. */

import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { assertQuiet, audit, follow, newPage, press, say, sees, signIn } from "./browser.js";
import { Scene } from "./scene.js";
import { gate, openConsole, until } from "./setup.js";

const today = new Date().toISOString().slice(0, 10);
const lastMonth = new Date(Date.parse(`${today.slice(0, 8)}01`) - 86_400_000).toISOString().slice(0, 10);

/**
 * Books last month's great spender, and nine users who are near their budget today.
 * @param {Scene} scene
 */
async function seedLedger(scene) {
  const [empty, file] = [new Scene(), join(scene.root, "seed.jsonl")];
  await empty.tm("store", "export", file);
  const [header] = readFileSync(file, "utf8").split("\n");
  const near = Array.from({ length: 9 }, (_, n) => ({ user_id: `near-${n}`, day: today, model: "small-1", total_tokens: 34_001 + n * 600, cost: 0.012345 }));
  const calls = [
    ...near,
    { user_id: "near-0", day: today, model: "unpriced", total_tokens: 77, cost: null },
    { user_id: "earlier", day: lastMonth, model: "large-2", total_tokens: 9_000_001, cost: 90 },
  ];
  const blank = { at: 0, run_id: "r", root_id: "r", agent: "seed", provider: "gateway", prompt_tokens: 0, completion_tokens: 0, cached_tokens: 0, cache_write_tokens: 0, thinking_tokens: 0 };
  const rows = [
    ...calls.map((call, n) => ({ table: "ledger", values: { id: n + 1, ...blank, ...call } })),
    ...near.map(({ user_id, total_tokens }) => ({ table: "spend", values: { scope: "user", id: user_id, day: today, tokens: total_tokens, usd: 0 } })),
  ];
  const end = { rows: { ledger: calls.length, spend: near.length }, lastIds: {} };
  writeFileSync(file, [header, ...[...rows.map((row) => ({ row })), { end }].map((line) => JSON.stringify(line))].join("\n"));
  await scene.tm("store", "import", file);
}

const { mock, scene, browser, page } = await openConsole(seedLedger);

/** @param {string[]} inputs Those of the rows that the list must come to show. */
const listsOnly = (...inputs) => until(async () => String(await page.locator("tbody .gist").allTextContents()) === String(inputs));

test("a run in which a call failed is marked, and is found by its id, user, tool or text", async () => {
  const { debugId } = await scene.mcp("run_agent_test", { agentKey: "support", input: "Is INV-0 paid?", userId: "Émile" });
  await scene.mcp("run_agent_test", { agentKey: "support", input: "Good morning", userId: "kim" });
  await scene.tm("test-tool", "classifyEmail", "text=A refund");
  await page.goto("/runs");
  await listsOnly("text: A refund", "Good morning", "Is INV-0 paid?");
  await sees(page, "tr:has([aria-label='a call failed'])", "getInvoice failed");
  await audit(page, "runs-with-failure");
  await page.getByRole("radio", { name: "Failed" }).check();
  await listsOnly("Is INV-0 paid?");
  await page.getByRole("radio", { name: "All" }).check();
  const search = page.getByRole("searchbox", { name: "Search by id" });
  for (const words of [`…${debugId.slice(-8).toLowerCase()}`, "émile", "getinvoice", "paid 404", "bakery"]) {
    await search.fill("MORNING kim");
    await listsOnly("Good morning");
    await search.fill(words);
    await listsOnly("Is INV-0 paid?");
  }
  await page.goto("/tools/getInvoice");
  await follow(page, "Its runs");
  await listsOnly("Is INV-0 paid?");
  await page.getByLabel("Last day").fill(lastMonth);
  await sees(page, ".empty", "No run matches");
  assert.match(page.url(), /called=getInvoice/);
  await audit(page, "runs-filtered");
  await follow(page, "Show all runs");
  await page.locator("a.row", { hasText: "failed" }).click();
  await sees(page, ".head", "getInvoice failed");
  await audit(page, "run-with-failure");
});

test("a nested run shows its failed calls and its held-back writes in the run around it", async () => {
  await page.goto("/agents/triage");
  await say(page, "Is INV-0 paid?");
  await sees(page, ".exchange:has(.meta) .step > summary", /Nested agent run\s*getInvoice failed/);
  await say(page, "Send INV-57 to Kim.");
  await sees(page, ".exchange:has(.meta) .step > summary:has([aria-label='not sent'])", "Nested agent run");
  await audit(page, "nested-marks");
  assert.equal((await scene.tm("runs", "--agent", "triage", "--called", "getInvoice", "--tool-failed")).count, 1);
  await page.goto("/agents/support");
  assert.deepEqual(await page.locator(".conversations .name").allTextContents(), ["Good morning", "Is INV-0 paid?"]);
});

test("usage goes by the month, names everyone near a budget, and never shows an unknown cost as none", async () => {
  const card = (/** @type {string} */ by) => page.locator(".card", { has: page.locator("h2", { hasText: `By ${by}` }) });
  await page.goto("/usage");
  assert.doesNotMatch(await card("user").innerText(), /earlier/);
  assert.equal(await page.locator(".bars .near").count(), 9);
  await sees(page, ".bars .near", /User near-0, today\s*34,001 of 40,000 tokens/);
  await page.getByRole("radio", { name: "Cost" }).check();
  await sees(page, ".bars li", /unpriced\s*unknown/);
  await sees(page, ".tiles", "at least $0.11");
  await audit(page, "usage-cost");
  await follow(page, "Table by user");
  await sees(page, "tr", /near-0.*34,078\s*at least \$0\.012345/);
  await audit(page, "usage-table");
  await follow(page, "near-0");
  await sees(page, ".chips", "User: near-0");
  assert.deepEqual(await card("model").locator("li").allTextContents(), ["small-1$0.012345", "unpricedunknown"]);
  await audit(page, "usage-of-user");
  await follow(page, "User: near-0");
  await page.locator(".chips a").waitFor({ state: "detached" });
  await follow(page, "Last month");
  await sees(page, ".tiles", "9,000,001");
  assert.deepEqual(await card("user").locator("li").allTextContents(), ["earlier$90.00"]);
});

test("of two calls of one tool, the one that has ended is marked", async () => {
  const [slow, release] = gate();
  mock.slow = slow;
  await page.goto("/agents/support");
  await say(page, "Compare them.");
  await sees(page, ".step > summary:has([aria-label=success])", "INV-2");
  await sees(page, ".step > summary:has([aria-label=running])", "INV-slow");
  await audit(page, "two-calls");
  release();
  await sees(page, ".exchange:has(.meta)", "They are alike.");
});

test("a page never acts as someone whom it does not show", async () => {
  const [ana, kim] = await Promise.all(["ana", "kim"].map(async (name) => (await scene.tm("token", "create", name, "--role", "admin")).token));
  await scene.mcp("agents_save", { name: "Common" });
  const editing = await newPage(browser, scene.url);
  await editing.goto("/agents/common/settings");
  await signIn(editing, ana);
  await editing.getByLabel("Description").fill("Typed as Ana");
  const [idle, other] = [await editing.context().newPage(), await editing.context().newPage()];
  await idle.goto("/runs");
  await sees(idle, ".account", "ana");
  await editing.route("**/console/user", () => {});
  await other.goto("/sign-in");
  await signIn(other, kim);
  await sees(other, ".account", "kim");
  await press(editing, "Save");
  await sees(editing, ".report", "Someone else has signed in");
  assert.equal((await scene.mcp("get_agent", { agentKey: "common" })).agent.version, 1);
  for (const tab of [idle, editing]) await sees(tab, ".account", "kim");
  await press(editing, "Save");
  await sees(editing, ".report", "Saved as version 2");
  await editing.context().close();
  assertQuiet(403);
});

test("an agent whose tool or preset is gone shows as broken, and says why", async () => {
  const settings = readFileSync(join(scene.root, "tm.yaml"), "utf8");
  scene.write("tools/brief.yaml", "description: Brief\nhandler: return 1");
  await scene.tm("sync");
  await scene.mcp("agents_save", { name: "Toolless", toolNames: ["brief"] });
  await scene.mcp("agents_save", { name: "Presetless", modelPresetKey: "careful" });
  await page.goto("/agents");
  rmSync(join(scene.root, "tools/brief.yaml"));
  scene.write("tm.yaml", settings.replace(/ {2}careful:.*\n/, ""));
  await scene.tm("sync");
  for (const name of ["Toolless", "Presetless"]) for (const row of ["tr", "#roster li"]) await sees(page, `${row}:has(.state.error)`, name);
  await audit(page, "broken-agents");
  await follow(page, "Presetless");
  await sees(page, "#obstacle", /cannot run. Preset not found: 'careful'.*add it to tm.yaml/);
  await audit(page, "broken-agent");
});

test("a rejected proposal opens as what it proposed", async () => {
  for (const [decision, systemPrompt] of [["reject", "The rejected words."], ["approve", "The approved words."]]) {
    await scene.tm("approvals", decision, (await scene.mcp("update_agent_system_prompt", { agentId: "common", systemPrompt })).versionId);
  }
  await page.goto("/approvals");
  await page.locator("tr", { hasText: "Rejected" }).getByRole("link").click();
  await sees(page, ".approval", /The rejected words\.[^]*Rejected/);
  assert.doesNotMatch(await page.locator("#main").innerText(), /approved words/);
  await audit(page, "approval");
});

test("files that are not synced are named as the cause", async () => {
  scene.write("agents/fresh.md", "Be new.");
  const { sessionId } = await scene.mcp("agents_spawn", { agentId: "fresh" });
  await page.goto(`/sessions/${sessionId}`);
  await press(page, "Approve");
  await sees(page, ".empty", /cannot start yet[^]*'fresh' is not among the published files. Run `tm sync`/);
  await audit(page, "session-unsynced");
  await scene.tm("sync");
  await sees(page, ".screen", ">");

  await scene.tm("test", "invoice shape", "--record");
  await page.goto("/tests");
  await press(page, "Replay recordings");
  await sees(page, ".file", /invoice shape[^]*published files have no recording[^]*tm sync/);
  // A replica's folder is not where files are edited, so it is not compared.
  assert.equal(await page.locator("#unsynced", { hasText: "recordings/billing/invoice-shape" }).count(), scene.isShared ? 0 : 1);
  await audit(page, "tests-unsynced");
  await scene.tm("sync");
  await page.locator("#unsynced .notice").waitFor({ state: "detached" });
  await press(page, "Replay recordings");
  await sees(page, "tr", /invoice shape[^]*replayed/);
});
