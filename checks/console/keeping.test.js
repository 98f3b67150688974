/** The console loses nothing that was typed, paid for or deleted. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { assertQuiet, audit, follow, newPage, press, say, sees, signIn } from "./browser.js";
import { gate, openConsole, until } from "./setup.js";

const { mock, scene, browser, page } = await openConsole();
const message = page.getByRole("textbox", { name: "Message" });
const prompt = page.getByLabel("System prompt", { exact: false }).first();

/** @param {string} agentKey */
const saved = async (agentKey) => (await scene.mcp("get_agent", { agentKey })).agent;

test("edits that do not overlap are joined, and all that others changed is shown", async () => {
  await scene.mcp("agents_save", { name: "Shared", customSystemPrompt: "One.\nTwo.", model: "large-2", toolNames: ["getInvoice"] });
  await page.goto("/agents/shared/settings");
  await prompt.fill("One.\nTwo.\nMine.");
  await page.getByLabel(/^Tools/).fill("getInvoice, sendInvoice");
  await page.locator("[name=model]").fill("");
  await scene.mcp("agents_save", { agentId: "shared", customSystemPrompt: "One.\nTwo.\nTheirs.", toolNames: ["classifyEmail", "getInvoice"] });
  await scene.mcp("agents_save", { agentId: "shared", modelPresetKey: "careful" });
  await press(page, "Save");
  await sees(page, ".report", /Not saved[^]*Theirs\.[^]*careful[^]*classifyEmail/);
  await press(page, "Apply mine to version 3");
  await sees(page, ".report", "Saved as version 4");
  const { customSystemPrompt, toolNames, modelPresetKey } = await saved("shared");
  assert.deepEqual([customSystemPrompt, toolNames, modelPresetKey], ["One.\nTwo.\nTheirs.\nMine.", ["classifyEmail", "getInvoice", "sendInvoice"], "careful"]);
});

test("edits that overlap show both texts, and wait for a choice", async () => {
  await prompt.fill("One, says mine.\nTwo.\nTheirs.\nMine too.");
  await scene.mcp("agents_save", { agentId: "shared", customSystemPrompt: "One, says theirs.\nTwo.\nTheirs.\nMine." });
  await press(page, "Save");
  await sees(page, ".conflict", /Mine\s*One, says mine\.\s*Theirs\s*One, says theirs\./);
  await audit(page, "conflict");
  await press(page, "Apply mine to version 5");
  assert.equal((await saved("shared")).version, 5);
  await page.getByRole("radio", { name: "Theirs" }).check();
  await press(page, "Apply mine to version 5");
  await sees(page, ".report", "Saved as version 6");
  assert.equal((await saved("shared")).customSystemPrompt, "One, says theirs.\nTwo.\nTheirs.\nMine too.");
});

test("a model that is typed again after a change of preset is saved", async () => {
  await scene.mcp("agents_save", { name: "Picky", model: "large-2" });
  await page.goto("/agents/picky/settings");
  await page.getByLabel("Preset or provider").selectOption("preset:careful");
  await page.locator("[name=model]").fill("large-2");
  await press(page, "Save");
  await sees(page, ".report", "Saved as version 2");
  const { model, modelPresetKey } = await saved("picky");
  assert.deepEqual([model, modelPresetKey], ["large-2", "careful"]);
});

test("a chat's run outlives a reload, stays in the conversation, and can still be stopped", async () => {
  await page.goto("/agents/support");
  await page.getByRole("switch", { name: "Dry-run" }).uncheck();
  const [closed, release] = gate();
  mock.gate = closed;
  await say(page, "Send INV-3 to Kim.");
  await sees(page, ".answer", "I");
  await page.reload();
  await sees(page, ".exchange[aria-busy]", /Send INV-3[^]*sendInvoice/);
  await audit(page, "chat-rejoined");
  release();
  await sees(page, ".exchange:has(.meta)", "I have sent INV-3 to them.");
  mock.gate = new Promise(() => {});
  await say(page, "Well?");
  await sees(page, ".answer", /^That\s*$/);
  assert.deepEqual(mock.messages.map((it) => it.role).slice(1), ["user", "assistant", "tool", "assistant", "user"]);
  assert.equal(mock.posted.length, 1);
  await page.reload();
  await press(page, "Stop");
  await sees(page, ".exchange:has(.meta)", /Well\?[^]*cancelled/);
});

test("a run of the tests outlives a reload, and shows that it is under way", async () => {
  await page.goto("/tests");
  const [closed, release] = gate();
  [mock.gate, mock.messages] = [closed, []];
  await press(page, "Run all");
  await page.locator("#confirm .primary").click();
  await until(() => mock.messages.at(-1)?.role === "tool");
  await page.reload();
  await sees(page, ".head", "Running, started by");
  assert.equal(await page.getByRole("button", { name: "Run all" }).count(), 0);
  await audit(page, "tests-running");
  release();
  await sees(page, ".tiles", /Failed\s*1\s*Passed\s*2/);
  await sees(page, ".head", "Run all");
});

test("a tool's form and a chat's draft are there on coming back, and a run's arguments open in the form", async () => {
  const id = page.getByRole("textbox", { name: "id", exact: true });
  await page.goto("/tools/sendInvoice");
  await id.fill("INV-8");
  await press(page, "Leave out to");
  await press(page, "Add to copies");
  await page.keyboard.type("ana@example.com");
  await press(page, "Run");
  await follow(page, "Trace");
  await sees(page, "h2", "Timeline");
  for (const comeBack of [() => page.goBack(), () => page.reload()]) {
    await comeBack();
    await sees(page, ".outcome .wire", "INV-8");
    const values = await page.locator(".argument[data-given] > textarea").evaluateAll((all) => all.map((it) => Reflect.get(it, "value")));
    assert.deepEqual(values, ["INV-8", "ana@example.com"]);
  }
  await press(page, "Reset");
  assert.equal(await id.inputValue(), "inv-2026-002");

  await page.goto(`/runs/${(await scene.mcp("run_agent_test", { agentKey: "support", input: "Is INV-0 paid?" })).debugId}`);
  await follow(page, "Open the tool with these arguments");
  assert.equal(await id.inputValue(), "INV-0");
  await audit(page, "tool-from-run");
  await press(page, "Run");
  await follow(page, "Trace");
  await follow(page, "Open the tool");
  assert.equal(await id.inputValue(), "INV-0");

  await page.goto("/agents/support");
  await message.fill("Not sent yet");
  await follow(page, "History");
  await follow(page, "Chat");
  assert.equal(await message.inputValue(), "Not sent yet");
  await page.reload();
  await until(async () => (await message.inputValue()) === "Not sent yet");
});

test("a draft holds no credential once the page is loaded anew, and is not for the next person", async () => {
  const properties = { note: { type: "string" }, api_key: { type: "string" }, pin: { type: "string" }, extra: { type: "object" } };
  scene.write("tools/guarded.json", JSON.stringify({ description: "Guarded", parameters: { properties }, args_fixture: { pin: "example" }, redact: ["pin"], handler: "return 1" }));
  await scene.tm("sync");
  const guest = await newPage(browser, scene.url);
  const values = () => guest.locator(".argument > textarea").evaluateAll((all) => all.map((it) => Reflect.get(it, "value")));
  await guest.goto("/tools/guarded");
  await signIn(guest, await scene.token("member"));
  await guest.locator("tm-tool:defined").waitFor();
  for (const [name, text] of [["note", "Kept"], ["api_key", "hidden-1"], ["pin", "hidden-2"], ["extra", '{"password": "hidden-3"}']]) await guest.getByRole("textbox", { name }).fill(text);
  await guest.reload();
  assert.deepEqual(await values(), ["Kept", "", "", ""]);
  assert.doesNotMatch(await guest.evaluate(() => JSON.stringify(sessionStorage)), /hidden/);
  await guest.goto("/sign-in?next=/tools/guarded");
  await signIn(guest, await scene.token("viewer"));
  await guest.locator("tm-tool:defined").waitFor();
  assert.deepEqual(await values(), ["", "", "example", ""]);
  await guest.context().close();
});

test("a message that fails comes back beside what was typed since", async () => {
  await page.goto("/agents/support");
  await page.route("**/chat", (route) => message.fill("The next").then(() => route.fulfill({ status: 502 })), { times: 1 });
  await say(page, "The first");
  await sees(page, ".unsent", "Try again");
  assert.equal(await message.inputValue(), "The first\nThe next");
  assertQuiet(502);
});

test("a deleted agent can be read and restored, and a new one of its name starts with no conversations", async () => {
  await scene.mcp("agents_save", { name: "Phoenix", customSystemPrompt: "The first." });
  const { debugId } = await scene.mcp("run_agent_test", { agentKey: "phoenix", input: "Said to the first" });
  await page.goto("/agents/phoenix/settings");
  await press(page, "Delete");
  await page.locator("#confirm .primary").click();
  await page.getByRole("radio", { name: "Deleted" }).check();
  await sees(page, "th", "Deleted by");
  await audit(page, "deleted-agents");
  await follow(page, "Phoenix");
  await sees(page, ".diff", "The first.");
  await audit(page, "deleted-agent");
  await press(page, "Restore");
  await page.locator("#confirm .primary").click();
  await follow(page, "Chat");
  await sees(page, ".conversations", "Said to the first");

  await scene.mcp("delete_agent", { agentKey: "phoenix" });
  await sees(page, ".head", "deleted");
  await scene.mcp("agents_save", { name: "Phoenix", customSystemPrompt: "The second." });
  await sees(page, ".conversations", "None yet");
  await page.goto(`/agents/phoenix?run=${debugId}`);
  await sees(page, "#main", "another agent");
  assertQuiet(404);
});

test("rolling back shows what it will change, and does just that", async () => {
  await scene.mcp("agents_save", { agentId: "phoenix", description: "Added since" });
  await page.goto("/agents/phoenix/history?version=1");
  await press(page, "Roll back");
  assert.deepEqual(await page.locator("#details :is(.removed, .added)").allTextContents(), ["Removed: Added since", "Removed: The second.", "Added: The first."]);
  await audit(page, "rollback");
  await scene.mcp("agents_save", { agentId: "phoenix", description: "Changed behind the question" });
  await sees(page, ".versions", "Version 7");
  await page.locator("#confirm .primary").click();
  await sees(page, "#toast", "Nothing was done");
  assert.equal((await saved("phoenix")).version, 7);
});
