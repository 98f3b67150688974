/** Signing in and out, roles, and a workspace that has nothing yet. */

import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";

import { assertQuiet, audit, launch, newPage, press, sees, signIn } from "./browser.js";
import { Scene } from "./scene.js";

const [scene, browser] = await Promise.all([new Scene().serve(), launch()]);
const page = await newPage(browser, scene.url);
after(() => browser.close().finally(() => scene.stop()));
afterEach(() => assertQuiet());

test("the printed link signs one browser in, once", async () => {
  await page.goto(scene.link);
  await sees(page, "h1", "Runs");
  assert.equal(await page.evaluate(() => document.cookie), "");
  assert.match((await scene.tm("token", "list")).tokens[0].name, /^console-/);
  const other = await newPage(browser, scene.url);
  await other.goto(scene.link);
  await sees(other, "[role=alert]", "used already");
  await audit(other, "sign-in");
  assertQuiet(401);
});

test("every list says what would fill it", async () => {
  for (const name of ["Runs", "Agents", "Tools", "Tasks", "Tests", "Usage", "Approvals", "Sessions"]) {
    await page.locator("#sections").getByRole("link", { name }).click();
    await sees(page, "h1", name);
    await sees(page, ".empty h2", /^No/);
    await audit(page, `empty-${name.toLowerCase()}`);
  }
});

test("the keyboard reaches pages, rows and the search", async () => {
  await page.keyboard.type("ga");
  await sees(page, "h1", "Agents");
  await page.getByRole("radio", { name: "Templates" }).check();
  await sees(page, "td", "QA Engineer");
  await audit(page, "templates");
  await page.keyboard.type("/QA Engineer");
  await page.locator("tbody tr").nth(1).waitFor({ state: "detached" });
  await page.keyboard.press("Tab");
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await sees(page, ".card", "You are a QA engineer");
  await audit(page, "template");
  await page.keyboard.press("?");
  await audit(page, "shortcuts");
  await page.keyboard.press("Escape");
  await page.goBack();
  assert.equal(await page.getByLabel("Search agents").inputValue(), "QA Engineer");
});

test("a narrow screen has the sidebar behind a button, and the theme is remembered", async () => {
  await page.setViewportSize({ width: 390, height: 800 });
  assert.ok(await page.locator("#sidebar").isHidden());
  await press(page, "Menu");
  await press(page, "Switch between light and dark");
  await page.reload();
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).colorScheme), "dark");
  await press(page, "Menu");
  await press(page, "Switch between light and dark");
});

test("signing out ends the token that the link made", async () => {
  await press(page, "Sign out");
  await sees(page, "h1", "Sign in");
  assert.equal((await scene.tm("token", "list")).count, 0);
});

test("a viewer pastes a token, is told what it may not see, and has live pages in many tabs", async () => {
  const first = await newPage(browser, scene.url);
  await first.goto("/usage");
  await signIn(first, "tm_wrong");
  await sees(first, "[role=alert]", "unknown, expired or revoked");
  await signIn(first, await scene.token("viewer"));
  await sees(first, "main", "Admin role required");
  await audit(first, "refused");
  const tabs = [first];
  while (tabs.length < 8) {
    tabs.push(await first.context().newPage());
    await tabs.at(-1)?.goto("/agents");
  }
  await scene.mcp("agents_save", { name: "Newcomer" });
  for (const tab of tabs) await sees(tab, "#roster", "Newcomer");
  for (const tab of tabs.splice(0, 7)) await tab.close();
  await scene.mcp("agents_save", { name: "Latecomer" });
  await sees(tabs[0], "#list", "Latecomer");
  await scene.tm("token", "revoke", "viewer");
  await sees(tabs[0], "h1", "Sign in");
  assertQuiet(401, 403, 401);
});
