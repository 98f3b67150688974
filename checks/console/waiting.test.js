/** Tasks, their runs as they happen, and the calls that wait for a person. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { audit, press, say, sees } from "./browser.js";
import { MARKUP } from "./mock.js";
import { gate, openConsole } from "./setup.js";

const REMIND = `description: Reminds of the oldest invoice
schedule: {cron: "0 7 1 1 *", time_zone: Europe/Berlin}
handler: |
  await ctx.call("getInvoice", {id: "INV-1"});
  await ctx.call("getInvoice", {id: "INV-slow"});
  await ctx.call("sendInvoice", {id: "INV-1", to: "kim@example.com"});
  return "Reminded";`;

const { mock, scene, page } = await openConsole((it) => {
  it.write("tm.yaml", `${readFileSync(join(it.root, "tm.yaml"), "utf8")}approvals: {sendInvoice: true}\n`);
  it.write("tasks/remind.yaml", REMIND);
  it.write("tasks/asks.yaml", "handler: return ctx.approve(event.text)\nwebhook: {secret: '{{ secrets.BILLING_TOKEN }}'}");
});

/** @param {string} name */
const confirm = (name) => page.locator("#confirm").getByRole("button", { name }).click();

test("a task shows its next run, its steps as they happen, the call that it waits for, and then its last run", async () => {
  const [closed, open] = gate();
  mock.slow = closed;
  await page.goto("/tasks");
  await sees(page, "#task-remind", /0 7 1 1 \* Europe\/Berlin\s*Never/);
  assert.match((await page.locator("#task-remind time").getAttribute("datetime")) ?? "", /-01-01T06:00/);
  await press(page, "Run");
  await confirm("Run");
  await page.locator("#task-remind .icon.running").waitFor();
  await audit(page, "tasks");

  const watcher = await page.context().newPage();
  await watcher.goto((await page.locator("#task-remind a.beside").getAttribute("href")) ?? "");
  await sees(watcher, ".step", "id: INV-slow");
  assert.equal(await watcher.locator(".step", { hasText: "sendInvoice" }).count(), 0);
  open();
  await sees(watcher, ".approval", `POST ${mock.url}/invoices/INV-1/send`);
  await watcher.close();

  await sees(page, "#run-head", "Waiting");
  await audit(page, "run-that-waits");
  assert.deepEqual(mock.posted, []);
  await press(page, "Approve");
  await sees(page, "#run", "Reminded");
  assert.deepEqual(mock.posted.splice(0), ['{"id":"INV-1","to":"kim@example.com"}']);
  await page.goto("/tasks");
  await page.locator("#task-remind .icon.success").waitFor();
});

test("a chat's call is decided in the chat, and the model gets the reason for a rejection", async () => {
  await page.goto("/agents/support");
  await page.getByRole("switch", { name: /Dry-run/ }).uncheck();
  await say(page, "Send INV-7");
  await sees(page, "#awaited .approval", "/invoices/INV-7/send");
  assert.equal(await page.getByLabel("Message").inputValue(), "");
  await audit(page, "chat-that-waits");
  await press(page, "Reject");
  await page.getByLabel(/Reason/).fill('Not "this" one');
  await audit(page, "reason");
  await confirm("Reject");
  await sees(page, ".exchange[data-stays]", "I have sent");
  assert.match(String(mock.messages.at(-1)?.content), /Reason: Not \\?"this\\?" one/);
  assert.deepEqual(mock.posted, []);
});

test("a question is listed among the approvals as text, and stopping its run withdraws it", async () => {
  await page.goto("/approvals");
  const { debugId } = await scene.tm("tasks", "run", "asks", "--event", JSON.stringify({ text: MARKUP }));
  await sees(page, ".approval", MARKUP);
  await sees(page, "#sections .tally", "1");
  await audit(page, "approval-of-a-question");
  await page.goto(`/runs/${debugId}`);
  assert.equal(await page.locator(".injected").count(), 0);
  await press(page, "Stop");
  await confirm("Stop");
  await sees(page, "#run-head", "Cancelled");
  assert.equal((await scene.tm("approvals", "list")).count, 0);
});
