/** A day's work in the console. Each test builds on those before it. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { assertQuiet, audit, follow, newPage, press, say, sees, signIn } from "./browser.js";
import { openConsole } from "./setup.js";

const { mock, scene, browser, page } = await openConsole();

const PROMPT = "You review pull requests.\nName the most serious fault first, and say how to mend it.\nNever approve what you have not read.";
const reviewer = async () => (await scene.mcp("get_agent", { agentKey: "code_reviewer" })).agent;

test("an agent that another process saves appears in the sidebar, without a reload", async () => {
  await sees(page, "#connection", "Live");
  await page.evaluate(() => (document.body.dataset.mark = "kept"));
  await scene.mcp("agents_save", { name: "Code Reviewer", description: "Reads a change before it merges", role: "code-review", customColor: "#0f766e", customSystemPrompt: PROMPT });
  await scene.mcp("agents_save", { name: "Release Notes", description: "Drafts the notes for a release", avatarRole: "writer", modelPresetKey: "careful" });
  await scene.mcp("agents_save", { name: "Migrator", description: "Works through migrations in a terminal", avatarRole: "sql", provider: "shell", envVars: { STAGE: "two words" } });
  await scene.mcp("create_sandbox_agent", { key: "terse", name: "Terse support", systemPrompt: "Be terse." });
  await sees(page, "#disposable", "Terse support");
  await sees(page, "#roster > ul li:has(rect[fill='#0f766e'])", /Code Reviewer\s*saved/);
  assert.equal(await page.locator("body").getAttribute("data-mark"), "kept");
});

test("an edit shows what was dropped, and a stale one loses nothing", async () => {
  await page.goto("/agents/code_reviewer/settings");
  await page.getByLabel(/^Tools/).fill("getInvoice, getInvoise");
  await press(page, "Save");
  await sees(page, ".report", /Saved as version 2.*Dropped toolNames "getInvoise"/);
  assert.deepEqual((await reviewer()).toolNames, ["getInvoice"]);
  const edited = PROMPT.replace("most serious", "costliest");
  await page.getByLabel("System prompt").fill(edited);
  await scene.mcp("agents_save", { agentId: "code_reviewer", description: "Reads every change" });
  await press(page, "Save");
  await sees(page, ".report", /Not saved.*Their change to: Description/);
  assert.equal(await page.getByLabel("System prompt").inputValue(), edited);
  assert.equal((await reviewer()).customSystemPrompt, PROMPT);
  await audit(page, "settings");
  await press(page, "Apply mine to version 3");
  await sees(page, ".report", "Saved as version 4");
  const { description, customSystemPrompt } = await reviewer();
  assert.deepEqual([description, customSystemPrompt], ["Reads every change", edited]);
});

test("the history shows a diff and rolls back", async () => {
  await follow(page, "History");
  await sees(page, ".diff .added mark", "costliest");
  await audit(page, "history");
  await page.getByRole("link", { name: "Version 3" }).click();
  await press(page, "Roll back");
  await page.locator("#confirm .primary").click();
  await sees(page, "h2", "Version 5");
  assert.equal((await reviewer()).customSystemPrompt, PROMPT);
});

test("a code agent is read-only, and a copy of it is not", async () => {
  await page.goto("/agents/support/settings");
  assert.ok(await page.getByLabel("System prompt").isDisabled());
  await audit(page, "read-only");
  await follow(page, "Save a copy");
  await sees(page, "h1", "New agent");
  await audit(page, "new-agent");
  await press(page, "Create agent");
  await sees(page, "#roster", "Support copy");
  const [copy, original] = await Promise.all(["support_copy", "support"].map(async (agentKey) => (await scene.mcp("get_agent", { agentKey })).agent));
  for (const field of ["role", "toolNames", "customSystemPrompt"]) assert.deepEqual(copy[field], original[field]);
  await press(page, "Delete");
  await page.locator("#confirm .primary").click();
  await sees(page, "h1", "Agents");
  await page.locator("#roster a", { hasText: "Support copy" }).waitFor({ state: "detached" });
  await audit(page, "agents");
});

test("an edit outlasts a slow save, a dropped field, another button and the end of a sign-in", async () => {
  const odd = { cliOptions: ["", '"quoted"', "two\nlines"], envVars: { KEY: "two\nlines" } };
  await scene.mcp("agents_save", { name: "Odd", provider: "shell", ...odd });
  const saved = async () => (await scene.mcp("get_agent", { agentKey: "odd" })).agent;
  const editor = await newPage(browser, scene.url);
  await editor.goto("/agents/odd/settings");
  await signIn(editor, await scene.token("admin"));
  await editor.locator("tm-agent-form:defined").waitFor();
  const [options, variables] = [editor.getByLabel("Options"), editor.getByLabel("Variables")];
  await options.fill(`${await options.inputValue()}\n--more`);
  await variables.fill(`${await variables.inputValue()}\nTM_TOKEN=mine`);
  await press(editor, "Open a session");
  await sees(editor, "#question", "not saved");
  await press(editor, "Cancel");
  await editor.route("**/console/agents", (route) => editor.getByLabel("Description").fill("Typed late").then(() => route.continue()), { times: 1 });
  await press(editor, "Save");
  await sees(editor, ".report", /Saved as version 2.*Dropped envVars "TM_TOKEN"/);
  const { cliOptions, envVars } = await saved();
  assert.deepEqual({ cliOptions, envVars }, { ...odd, cliOptions: [...odd.cliOptions, "--more"] });
  assert.match(await variables.inputValue(), /TM_TOKEN=mine$/);
  const cookies = await editor.context().cookies();
  await editor.context().clearCookies();
  await press(editor, "Save");
  await sees(editor, ".report", "Sign in from another tab");
  await editor.context().addCookies(cookies);
  await press(editor, "Save");
  await sees(editor, ".report", "Saved as version 3");
  assert.equal((await saved()).description, "Typed late");
  await editor.context().close();
  assertQuiet(401);
});

test("an agent is turned on, and emptying its model gives it its preset's again", async () => {
  await scene.mcp("agents_save", { name: "Dormant", model: "large-2" });
  await scene.mcp("update_agent", { agentKey: "dormant", isActive: false });
  await page.goto("/agents/dormant");
  await press(page, "Turn on");
  await page.getByRole("button", { name: "Turn on" }).waitFor({ state: "detached" });
  await follow(page, "Settings");
  await page.locator("[name=model]").fill("");
  await page.getByLabel("Variables").fill("ALONE");
  await page.keyboard.press("Escape");
  await page.keyboard.press("Control+Enter");
  await sees(page, ".report", "has no =");
  await page.getByLabel("Variables").fill("");
  await page.keyboard.press("Control+Enter");
  await sees(page, ".report", "Saved as version 4");
  await page.locator("[name=envVars]:focus").waitFor();
  const { model, isActive } = (await scene.mcp("get_agent", { agentKey: "dormant" })).agent;
  assert.deepEqual([model, isActive], [null, true]);
});

test("a tool's form starts as a dry-run of its fixture, and sends only what was filled in", async () => {
  await page.goto("/tools");
  await audit(page, "tools");
  await follow(page, "sendInvoice");
  await sees(page, "h1", "sendInvoice");
  await audit(page, "tool");
  await press(page, "Run");
  await sees(page, ".outcome .wire", /INV-2026-002\/send[^]*not sent/);
  assert.deepEqual(await page.locator(".stage b").allTextContents(), ["Arguments", "Placeholders", "Preprocess", "API call", "Mapping", "Result"]);
  assert.deepEqual(mock.posted, []);
  assert.doesNotMatch(await page.content(), /secret-of-the/);
  await audit(page, "tool-run");
  await press(page, "Write copies as JSON");
  await page.getByRole("textbox", { name: "copies" }).fill("[oops");
  await press(page, "Run");
  await sees(page, ".outcome", "copies must be JSON");
  await press(page, "Leave out copies");
  await press(page, "Leave out to");
  await page.getByRole("textbox", { name: "account" }).fill("9007199254740993");
  await page.getByRole("combobox", { name: "urgent" }).selectOption("false");
  await page.getByRole("switch", { name: "Dry-run" }).uncheck();
  await press(page, "Run");
  await sees(page, ".outcome", "Response in");
  assert.deepEqual(mock.posted, ['{"id":"INV-2026-002","account":9007199254740993,"urgent":false}']);
});

test("what is typed and submitted before the scripts have loaded is neither lost nor put into an address", async () => {
  const slow = await page.context().newPage();
  /** @type {(path: string, field: string, text: string, button: string, more?: () => Promise<unknown>) => Promise<void>} */
  async function typeEarly(path, field, text, button, more) {
    let release = () => {};
    const held = new Promise((resolve) => (release = () => resolve(null)));
    await slow.route("**/app.js", (route) => held.then(() => route.continue()), { times: 1 });
    await slow.goto(path, { waitUntil: "commit" });
    await slow.getByRole("textbox", { name: field }).fill(text);
    await more?.();
    await press(slow, button);
    release();
    await slow.waitForLoadState();
    assert.equal(slow.url(), scene.url + path);
    await press(slow, button);
  }
  await scene.mcp("agents_save", { name: "Early", provider: "gateway", model: "large-2" });
  await typeEarly("/agents/early/settings", "Description", "Typed early", "Save", async () => {
    await slow.getByLabel("Preset or provider").selectOption("provider:shell");
    await slow.getByLabel("Pick a colour").fill("#0f766e");
  });
  await sees(slow, ".report", "Saved as version 2");
  const { description, provider, model, customColor } = (await scene.mcp("get_agent", { agentKey: "early" })).agent;
  assert.deepEqual([description, provider, model, customColor], ["Typed early", "shell", null, "#0f766e"]);
  await typeEarly("/tools/sendInvoice", "account", "4711", "Run");
  await sees(slow, ".outcome .wire", "4711");
  await typeEarly("/agents/dormant", "Message", "Typed early", "Send");
  await sees(slow, ".exchange:has(.meta)", "Typed early");
  await slow.close();
});

test("a chat streams, shows its agent at work, opens its tool calls and goes on after a reload", async () => {
  await page.goto("/agents/support");
  await audit(page, "empty-chat");
  let release = () => {};
  mock.gate = new Promise((resolve) => (release = resolve));
  await say(page, "Is INV-2026-001 paid?");
  await sees(page, ".answer", /^Yes\.\s*$/);
  await sees(page, "#roster a[href='/agents/support']", "Running");
  await audit(page, "streaming");
  release();
  await sees(page, ".exchange .meta", "Trace");
  await page.locator("#roster .running").waitFor({ state: "detached" });
  await page.reload();
  await say(page, "Thanks.");
  await sees(page, ".exchange:has(.meta)", "That is message 2");
  await say(page, "Send INV-2026-003 to Kim.");
  await sees(page, ".exchange:has(.meta)", "I have sent");
  await page.locator(".step summary").first().click();
  await sees(page, ".step[open] .wire", "Example Bakery");
  await audit(page, "chat");
  assert.equal(mock.posted.length, 1);
});

test("stopping a chat cancels its run, and the model still hears of what its tools did", async () => {
  mock.gate = new Promise(() => {});
  await say(page, "Send INV-2026-004 too.");
  await sees(page, ".answer", /^I\s*$/);
  await press(page, "Stop");
  await sees(page, ".exchange:has(.meta)", /INV-2026-004[^]*cancelled/);
  await say(page, "Take your time.");
  await sees(page, ".answer", /^That\s*$/);
  await press(page, "Stop");
  await sees(page, ".exchange:has(.meta)", /Take your time[^]*cancelled/);
  assert.equal(await page.getByRole("textbox", { name: "Message" }).inputValue(), "Take your time.");
  mock.gate = Promise.resolve();
  await say(page, "Well?");
  await sees(page, ".exchange:has(.meta)", "That is message 5");
  await page.goto("/runs?status=cancelled");
  await sees(page, "td", "support");
});

test("runs of other processes arrive in the list, which filters, and a trace nests", async () => {
  await page.goto("/runs");
  await scene.tm("test-tool", "getInvoice", "id=INV-0");
  await scene.tm("test-chat", "release_notes", "Draft the notes.", "--user", "ana");
  await scene.tm("test-chat", "triage", "Is INV-2026-001 paid?", "--user", "noor");
  await sees(page, "td", "triage");
  await audit(page, "runs");
  await page.getByRole("searchbox", { name: "Search by id" }).fill("noor");
  await page.locator("tbody tr").nth(2).waitFor({ state: "detached" });
  await page.locator("a.row", { hasText: "triage" }).click();
  await page.locator(".step summary", { hasText: "Nested agent run" }).click();
  await sees(page, ".step .step", "getInvoice");
  await audit(page, "nested-run");
  await follow(page, "Open this run");
  await sees(page, "h1", "support");
  assert.deepEqual(await page.locator(".step[data-depth] > summary b").allTextContents(), ["small-1", "getInvoice", "small-1"]);
  await page.locator(".step summary", { hasText: "id: INV-2026-001" }).click();
  await audit(page, "run");
  await page.getByText("System prompt").click();
  await sees(page, ".step[open]", "You answer for a small shop");
});

test("a run downloads as a test case that replays, and the results show", async () => {
  await follow(page, "Make a test case");
  await sees(page, "h1", "Test case");
  await audit(page, "test-case");
  for (const file of await page.locator(".file", { hasText: "Download" }).all()) {
    const [download] = await Promise.all([page.waitForEvent("download"), file.getByText("Download").click()]);
    scene.write(await file.locator("h2").innerText(), readFileSync(await download.path(), "utf8"));
  }
  const command = await page.locator(".code").first().innerText();
  await page.goto("/tests");
  assert.equal((await scene.tm(...command.split(" ").slice(1))).passed, 1);
  await sees(page, "tr", /replays[^]*replayed/);
  await press(page, "Run all");
  await page.locator("#confirm .primary").click();
  await sees(page, ".file", /an overdue invoice is marked[^]*paid/);
  await audit(page, "tests");
});

test("usage is charted against the budgets", async () => {
  await page.goto("/usage");
  for (const [by, key] of [["agent", "support"], ["model", "large-2"], ["user", "noor"]]) await sees(page, `.card:has(h2:text-is("By ${by}"))`, key);
  await sees(page, ".card li", /User noor, today\s*[1-9][\d,]* of 40,000 tokens/);
  await sees(page, ".chart", "Daily budget, 60k");
  assert.ok(Number((await page.locator(".chart rect").last().boundingBox())?.height) > 1);
  await audit(page, "usage");
});

test("a proposal and a spawn are approved, and the terminal takes input", async () => {
  await page.goto("/approvals");
  const systemPrompt = `${PROMPT.replace("pull requests", "small pull requests")}\nAsk for a test with every fix.`;
  await scene.mcp("update_agent_system_prompt", { agentId: "code_reviewer", systemPrompt, reason: "Two fixes merged last week with no test." });
  await scene.mcp("agents_spawn", { agentId: "migrator", prompt: "Add an index on invoices" });
  await sees(page, ".approval", /sh -c [^]*STAGE='two words'/);
  await sees(page, ".approval .added", "Ask for a test");
  await sees(page, ".tally.urgent", "2");
  await audit(page, "approvals");
  await press(page, "Approve");
  await sees(page, "td", "Approved");
  assert.equal((await reviewer()).customSystemPrompt, systemPrompt);
  await press(page, "Approve");
  await sees(page, ".screen .bold", "ready");
  await sees(page, ".screen", "<b>for input</b>");
  await page.keyboard.type("héllo x");
  await page.keyboard.press("Backspace");
  await page.keyboard.type("there\n");
  await sees(page, ".screen", "you typed: héllo there");
  await sees(page, "#roster a[href='/agents/migrator']", "Running");
  await audit(page, "terminal");
  await press(page, "Stop");
  await page.locator("#confirm .primary").click();
  await sees(page, ".head", "Exited");
  await follow(page, "Transcript");
  await sees(page, ".card", "you typed: héllo there");
  await audit(page, "transcript");
  await follow(page, "Sessions");
  await sees(page, "td", "migrator");
  await audit(page, "sessions");
});
