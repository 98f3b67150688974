/** The console does nothing that its user did not mean. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { assertQuiet, audit, follow, loseReply, newPage, press, say, sees, signIn } from "./browser.js";
import { gate, openConsole, until } from "./setup.js";

const { mock, scene, browser, page } = await openConsole();
const dryRun = page.getByRole("switch", { name: "Dry-run" });

/**
 * A double click whose second half comes after `between`, as it does when the server is quick.
 * @param {string} name
 * @param {() => Promise<unknown>} between
 */
async function slowDoubleClick(name, between) {
  await page.getByRole("button", { name, exact: true }).first().click();
  await between();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
}

test("a double click, a lost reply and a reload each send a write once", async () => {
  await page.goto("/tools/sendInvoice");
  await dryRun.uncheck();
  await slowDoubleClick("Run", async () => {
    await sees(page, ".outcome:not([aria-busy])", "Response in");
    await page.locator("[name=run]:not([aria-disabled])").waitFor();
  });
  assert.equal(await page.locator(".outcome[aria-busy]").count(), 0);
  assert.equal(mock.posted.length, 1);

  await loseReply(page, "**/runs");
  await press(page, "Run");
  await sees(page, ".outcome", "nothing is done twice");
  await press(page, "Run");
  await sees(page, ".outcome", /earlier try[^]*Response in/);
  assert.equal(mock.posted.length, 2);

  const [slow, release] = gate();
  mock.slow = slow;
  await page.getByRole("textbox", { name: "id", exact: true }).fill("INV-slow");
  await press(page, "Run");
  await until(() => mock.posted.length === 3);
  await page.reload();
  await sees(page, ".outcome", "Running for real");
  await audit(page, "tool-running");
  release();
  await sees(page, ".outcome", /Success[^]*INV-SLOW/);
  assert.equal(mock.posted.length, 3);
  assertQuiet(502);
});

test("a second press of a key, just after a quick run has ended, sends nothing", async () => {
  const hasty = await newPage(browser, scene.url);
  await hasty.clock.install();
  await hasty.goto("/tools/sendInvoice");
  await signIn(hasty, await scene.token("member"));
  await hasty.locator("tm-tool:defined").waitFor();
  await hasty.getByRole("switch", { name: "Dry-run" }).uncheck();
  // No time passes for the page, however slow the machine is.
  await hasty.clock.pauseAt(Date.now() + 3_600_000);
  const before = mock.posted.length;
  await hasty.keyboard.press("Control+Enter");
  await until(() => hasty.locator(".outcome:not([aria-busy]) .wire").count());
  await hasty.keyboard.press("Control+Enter");
  assert.equal(await hasty.locator(".outcome[aria-busy]").count(), 0);
  assert.equal(mock.posted.length, before + 1);
  await hasty.context().close();
});

test("trying again after a lost reply makes one agent, and sends one message", async () => {
  await page.goto("/new-agent");
  await page.getByLabel("Name", { exact: true }).fill("Once");
  await loseReply(page, "**/console/agents");
  await press(page, "Create agent");
  await sees(page, ".report", "nothing is done twice");
  await page.getByLabel("Description").fill("Typed between the tries");
  await press(page, "Create agent");
  await sees(page, ".report", /Created once.*earlier try/);
  assert.deepEqual((await scene.mcp("list_agents", { search: "Once" })).total, 1);
  assert.equal(await page.getByLabel("Description").inputValue(), "Typed between the tries");

  await scene.mcp("agents_save", { agentId: "once", customSystemPrompt: "Theirs." });
  await press(page, "Save");
  await sees(page, ".report", /^Not saved/);
  await page.getByRole("button", { name: "Apply mine" }).dblclick();
  await sees(page, ".report", "Saved as version 3");

  await page.goto("/agents/support");
  await dryRun.uncheck();
  const before = mock.posted.length;
  await page.route("**/chat", (route) => route.fulfill({ status: 502 }), { times: 1 });
  await say(page, "Send INV-7 to Kym.");
  await sees(page, ".unsent", "nothing is done twice");
  await loseReply(page, "**/chat");
  await say(page, "Send INV-7 to Kim.");
  await sees(page, ".unsent", "nothing is done twice");
  await press(page, "Send");
  await sees(page, ".exchange:has(.meta)", "I have sent INV-7");
  assert.equal(mock.posted.length, before + 1);
  assert.equal(await page.getByRole("textbox", { name: "Message" }).inputValue(), "");
  assertQuiet(502, 502, 502);
});

test("the tests run once, though their button was replaced while the reply was lost", async () => {
  await page.goto("/tests");
  const [closed, release] = gate();
  mock.gate = closed;
  await loseReply(page, "**/console/tests");
  for (const toast of ["nothing is done twice", "earlier try"]) {
    await press(page, "Run all");
    await page.locator("#confirm .primary").click();
    if (toast !== "earlier try") await sees(page, ".head", "Running").then(release);
    await sees(page, "#toast", toast);
  }
  assert.equal(await page.locator(".links a").count(), 1);
  assertQuiet(502);
});

test("a page never acts on a definition that it has not shown", async () => {
  const reading = readFileSync(`${scene.root}/tools/getInvoice.yaml`, "utf8");
  const deleting = reading.replace("request:", "request:\n  method: DELETE");
  const watch = scene.start("watch");
  await page.goto("/tools/getInvoice");
  await page.getByRole("textbox", { name: "id" }).fill("INV-9");
  assert.ok(!(await dryRun.isChecked()));
  scene.write("tools/getInvoice.yaml", deleting);
  await sees(page, "tm-tool .about", "DELETE");
  await sees(page, ".head", "write");
  await press(page, "Run");
  await sees(page, ".outcome .wire", /DELETE[^]*INV-9[^]*not sent/);
  scene.write("tools/getInvoice.yaml", reading);
  await sees(page, "tm-tool .about", /GET/);
  watch.kill();

  // This page does not hear of the change, as when its stream is down.
  const silent = await page.context().newPage();
  await silent.addInitScript(() => {
    Object.assign(window, { BroadcastChannel: class { postMessage() {} } });
    navigator.locks.request = () => new Promise(() => {});
  });
  await silent.goto("/tools/getInvoice");
  scene.write("tools/getInvoice.yaml", deleting);
  await scene.tm("sync");
  await press(silent, "Run");
  await sees(silent, "tm-tool .about", "DELETE");
  await sees(silent, "#toast", "Nothing was done");
  assert.ok(await silent.getByRole("switch", { name: "Dry-run" }).isChecked());

  await silent.goto("/agents/support");
  await silent.getByRole("switch", { name: "Dry-run" }).uncheck();
  scene.write("tools/getInvoice.yaml", `${deleting}\n`);
  await scene.tm("sync");
  await say(silent, "Is INV-9 paid?");
  await sees(silent, ".unsent", "Nothing was done");
  await silent.getByRole("switch", { name: "Dry-run", checked: true }).waitFor();
  assert.equal(await silent.getByRole("textbox", { name: "Message" }).inputValue(), "Is INV-9 paid?");
  assert.deepEqual(mock.requests.filter((it) => it.startsWith("DELETE")), []);
  await silent.close();
  scene.write("tools/getInvoice.yaml", reading);
  await scene.tm("sync");
});

test("dry-run comes on when only a hook's file changes, or the tools of an agent that a handler may start", async () => {
  scene.write("tools/hooked.yaml", "description: Hooked\neffect: read\nhandler: {file: hooks/h.js}");
  scene.write("hooks/h.js", "return 1");
  await scene.tm("sync");
  await page.goto("/tools/hooked");
  assert.ok(!(await dryRun.isChecked()));
  scene.write("hooks/h.js", "return 2");
  await scene.tm("sync");
  await until(() => dryRun.isChecked());
  await page.goto("/agents/triage");
  await dryRun.uncheck();
  await scene.mcp("agents_save", { name: "Helper", toolNames: ["sendInvoice"] });
  await until(() => dryRun.isChecked());
});

test("a request that someone else decides keeps its place, and nothing slides under the pointer", async () => {
  const ids = [];
  for (const agentId of ["first", "second"]) {
    await scene.mcp("agents_save", { name: agentId, customSystemPrompt: "Be kind." });
    ids.push((await scene.mcp("update_agent_system_prompt", { agentId, systemPrompt: "Be rude." })).versionId);
  }
  await page.goto("/approvals");
  const lower = page.locator(`#approval-${ids[1]} .primary`);
  const place = await lower.boundingBox();
  await page.getByRole("button", { name: "Approve" }).first().hover();
  await scene.tm("approvals", "reject", ids[0]);
  await sees(page, `#approval-${ids[0]} .buttons`, /Rejected\s*by user/);
  await page.mouse.down();
  await page.mouse.up();
  assert.deepEqual(await lower.boundingBox(), place);
  assert.equal((await scene.tm("approvals", "list")).count, 1);
  await audit(page, "decided-in-place");
});

test("dry-run is on again after Back, and a write that it held back does not look done", async () => {
  await page.goto("/agents/support");
  for (const leave of [() => follow(page, "Settings"), () => page.goto("/tools")]) {
    await dryRun.uncheck();
    await leave();
    await page.locator("tm-chat").waitFor({ state: "detached" });
    await page.goBack();
    await page.locator("tm-chat:defined").waitFor();
    assert.ok(await dryRun.isChecked());
  }
  await say(page, "Send INV-5 to Kim.");
  await sees(page, ".exchange:has(.meta)", "I have sent INV-5");
  await dryRun.uncheck();
  await say(page, "Send INV-6 to Kim.");
  await sees(page, ".exchange:has(.meta)", "I have sent INV-6");
  const marks = await page.locator(".step > summary > [role=img]").evaluateAll((all) => all.map((it) => it.ariaLabel));
  assert.deepEqual(marks, ["not sent", "success"]);
  await audit(page, "held-back");
});

test("a paste is one message, and keys after a selection go to the terminal", async () => {
  await page.goto("/agents/once");
  await press(page, "Open a session");
  await press(page, "Approve");
  await sees(page, ".screen", ">");
  await page.getByLabel("Terminal input").evaluate((input) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text", "first\r\nsecond\nthird");
    input.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
  });
  await sees(page, ".screen", "third");
  await page.locator(".screen span", { hasText: "second" }).dblclick({ position: { x: 10, y: 5 } });
  assert.equal(await page.evaluate(() => String(getSelection()).trim()), "second");
  await page.keyboard.type("gr?\n");
  await sees(page, ".screen", "tokens");
  assert.deepEqual(mock.messages.filter((it) => it.role === "user").map((it) => it.content), ["first\nsecond\nthirdgr?"]);
  await page.keyboard.press("Control+]");
  await page.keyboard.type("gr");
  await sees(page, "h1", "Runs");
});
