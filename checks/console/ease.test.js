/** Finding tools, filling in their arguments, and reading what came of it. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { assertQuiet, audit, follow, newPage, press, say, sees, signIn } from "./browser.js";
import { openConsole, until } from "./setup.js";

const LONG = "PostCustomersCustomerSubscriptionsSubscriptionExposedIdDiscount";
const text = { type: "string" };
const parameters = {
  properties: {
    nickname: { anyOf: [text, { type: "null" }] },
    address: { anyOf: [{ $ref: "#/$defs/address" }, { type: "string", enum: [""] }] },
    lines: { type: "array", items: { type: "object", properties: { price: text, quantity: { type: "integer" } } } },
    logo: { type: "string", contentEncoding: "base64" },
    logo_filename: text,
  },
  $defs: { address: { type: "object", properties: { city: text, line1: text }, required: ["line1"] } },
};

const { mock, scene, browser, page } = await openConsole((scene) => {
  /** @type {(name: string, description: string, method: string, path: string, more?: object) => void} */
  const tool = (name, description, method, path, more) => {
    scene.write(`tools/${name}.json`, JSON.stringify({ description, request: { service: "billing", method, path, ...(more && { json: "{{ args }}" }) }, ...more }));
  };
  tool("PostCustomers", "Creates a new customer object.", "POST", "/customers", { parameters });
  tool("GetCustomers", "Returns a list of your customers.", "GET", "/customers");
  tool("PostAccountSources", "Create a card that belongs to a customer.", "POST", "/account/sources");
  tool(LONG, "Removes a discount.", "DELETE", "/rebates");
});

/** @param {string[]} names */
const listsOnly = (...names) => until(async () => String(await page.locator("tbody .row").allTextContents()) === String(names));

test("tools are ranked by words, and long names are shown whole", async () => {
  await page.goto("/tools");
  await page.getByRole("searchbox", { name: "Search tools" }).fill("create customer");
  await listsOnly("PostCustomers", "PostAccountSources");
  for (const listed of [await scene.tm("tools", "list", "create", "customer"), await scene.mcp("list_tools", { search: "create customer" })]) {
    assert.deepEqual(listed.tools.map((/** @type {{name: string}} */ it) => it.name), ["PostCustomers", "PostAccountSources"]);
  }
  await page.getByRole("searchbox", { name: "Search tools" }).fill("delete rebate");
  await listsOnly(LONG);
  assert.ok(await page.locator("tbody .row span").evaluate((it) => it.scrollWidth <= it.clientWidth));
  await audit(page, "tool-search");
});

test("nested arguments, lists, nullable text and files have their own controls", async () => {
  const box = (/** @type {string} */ name) => page.getByRole("textbox", { name, exact: true });
  await page.goto("/tools/PostCustomers");
  await box("nickname").fill("hello");
  await page.locator("[data-argument=address] summary").click();
  await box("address.city").fill("Oslo");
  await press(page, "Run");
  await sees(page, ".outcome", "`address.line1` is missing");
  await box("address.line1").fill("Main Street 1");
  for (const quantity of ["1", "9007199254740993"]) {
    await press(page, "Add to lines");
    await box("lines item.quantity").last().fill(quantity);
  }
  await press(page, "Remove lines item");
  await page.getByLabel("File for logo").setInputFiles({ name: "logo.png", mimeType: "image/png", buffer: Buffer.from([0, 255, 1]) });
  await page.locator("[data-uploaded]").waitFor();
  await audit(page, "nested-arguments");
  await page.getByRole("switch", { name: "Dry-run" }).uncheck();
  await press(page, "Run");
  await until(() => mock.posted.length === 1);
  assert.equal(mock.posted[0], '{"nickname":"hello","address":{"city":"Oslo","line1":"Main Street 1"},"lines":[{"quantity":9007199254740993}],"logo":"AP8B","logo_filename":"logo.png"}');
  for (const name of ["address", "lines", "logo", "logo_filename"]) await press(page, `Leave out ${name}`);
  await press(page, "Write nickname as JSON");
  assert.equal(await box("nickname as JSON").inputValue(), '"hello"');
  await box("nickname as JSON").fill("null");
  await press(page, "Run");
  await until(() => mock.posted.length === 2);
  assert.equal(mock.posted[1], '{"nickname":null}');
});

test("an agent's tools are completed as they are typed", async () => {
  await page.goto("/new-agent");
  await page.getByLabel("Name", { exact: true }).fill("Clerk");
  await page.getByLabel(/^Tools/).pressSequentially("create cust");
  await until(async () => String(await page.getByRole("option").locator("b").allTextContents()) === "PostCustomers,PostAccountSources");
  await audit(page, "tool-names");
  await page.keyboard.press("Enter");
  await page.keyboard.type("tm__list_r");
  await page.getByRole("option", { name: "tm__list_runs" }).click();
  await press(page, "Create agent");
  await sees(page, ".report", "Created clerk");
  assert.deepEqual((await scene.mcp("get_agent", { agentKey: "clerk" })).agent.toolNames, ["PostCustomers", "tm__list_runs"]);
});

test("an answer is Markdown that loads nothing, and conversations are listed by their first words", async () => {
  await page.goto("/agents/support");
  await say(page, "Summarise the invoice");
  await sees(page, ".exchange:has(.meta) .answer strong", "paid");
  assert.deepEqual(await page.locator(".answer :is(h3, li, th)").allTextContents(), ["Summary", "one", "two", "Id", "Total"]);
  assert.deepEqual(await page.locator(".answer :is(a, img)").allTextContents(), ["the invoice", "Image: pixel"]);
  await audit(page, "markdown");
  const first = page.url();
  await say(page, "Thanks");
  await sees(page, ".exchange:has(.meta)", "message 2");
  await follow(page, "New chat");
  await page.locator(".exchange").first().waitFor({ state: "detached" });
  await say(page, "Is INV-1 paid?");
  await until(async () => String(await page.locator(".conversations .name").allTextContents()) === "Is INV-1 paid?,Summarise the invoice");
  await follow(page, "Trace");
  await sees(page, "h2", "Timeline");
  const starts = await page.locator(".step .bar rect").evaluateAll((all) => all.map((it) => parseFloat(it.getAttribute("x") ?? "")));
  assert.ok(starts.length === 3 && starts[0] < starts[1] && starts[1] < starts[2], String(starts));
  assert.equal(await page.locator(".start", { hasText: /^\+\d/ }).count(), 3);
  await page.goto(first);
  await follow(page, "Show the rest");
  await sees(page, ".exchange", "message 2");
});

test("a transcript follows its session, and a second viewer does not shrink the terminal for good", async () => {
  await scene.mcp("agents_save", { name: "Shell", provider: "shell" });
  await page.goto("/agents/shell");
  await press(page, "Open a session");
  await press(page, "Approve");
  await sees(page, ".screen", "ready");
  const rows = () => page.locator(".screen > div").count();
  await page.keyboard.type("one\n");
  await sees(page, ".screen", "you typed: one");
  const tall = await rows();
  const small = await page.context().newPage();
  await small.setViewportSize({ width: 900, height: 400 });
  await small.goto(`${page.url()}?view=transcript`);
  await page.keyboard.type("two\n");
  await sees(small, ".card", "you typed: two");
  await follow(small, "Terminal");
  await sees(small, ".status", "Connected");
  assert.equal(await small.locator(".screen > div").count(), tall);
  for (const takeBack of [() => page.keyboard.type("b"), () => small.close()]) {
    await small.keyboard.type("a");
    await until(async () => (await rows()) < tall);
    await takeBack();
    await until(async () => (await rows()) === tall);
  }
});

test("a diff marks the words that changed in neighbouring lines", async () => {
  for (const customSystemPrompt of ["Answer in plain English.\nKeep it very short.", "Answer in plain German.\nKeep it very polite."]) {
    await scene.mcp("agents_save", { agentId: "clerk", customSystemPrompt });
  }
  await page.goto("/agents/clerk/history");
  assert.deepEqual(await page.locator(".diff mark").allTextContents(), ["English.", "short.", "German.", "polite."]);
});

test("errors advise what a browser can do, and no role is given a link that it would be refused", async () => {
  for (const path of ["/agents/nobody", "/tools/zzzzzz", "/runs/1", "/sessions/1", "/templates/zzzzzz"]) {
    await page.goto(path);
    assert.doesNotMatch(await page.locator("#main").innerText(), /list_/);
  }
  await audit(page, "not-found");
  assertQuiet(404, 404, 404, 404, 404);
  for (const role of ["viewer", "member"]) {
    const guest = await newPage(browser, scene.url);
    await guest.goto("/runs");
    await signIn(guest, await scene.token(role));
    await sees(guest, "td", "support");
    assert.doesNotMatch(await guest.locator("#main").innerText(), /Summarise/);
    if (role === "viewer") await audit(guest, "viewer");
    const paths = new Set(["/runs", "/agents?show=templates"]);
    for (const path of paths) {
      const response = await guest.request.get(path);
      assert.equal(response.status(), 200, `${path} as a ${role}`);
      for (const [, link] of (await response.text()).matchAll(/<a [^>]*href="(\/[^"]*)"/g)) paths.add(link.replaceAll(/&(amp|#38);/g, "&"));
    }
    assert.ok(paths.has("/tools/PostCustomers") && paths.has("/sessions"));
    await guest.goto("/runs?search=summarise");
    await sees(guest, ".empty", "No run matches");
    await guest.context().close();
  }
});
