/** Chromium, with a watch on its console, and an audit of what it shows. */

import assert from "node:assert/strict";
import { createHash, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import axe from "axe-core";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const { CHROMIUM, CONSOLE_SHOTS, TLS_CERTIFICATE } = process.env;
const WIDE = { width: 1360, height: 850 };
const SMALLER = { 1024: { width: 1024, height: 768 }, narrow: { width: 390, height: 800 } };

export function launch() {
  const args = ["--disable-quic", "--disable-gpu"];
  if (TLS_CERTIFICATE) {
    // Only this key is excused, so any other certificate is checked as usual.
    const key = new X509Certificate(readFileSync(TLS_CERTIFICATE)).publicKey.export({ type: "spki", format: "der" });
    args.push(`--ignore-certificate-errors-spki-list=${createHash("sha256").update(key).digest("base64")}`);
  }
  return chromium.launch({ executablePath: CHROMIUM, args });
}

/** @type {string[]} */
const complaints = [];

/**
 * Chromium itself logs each response that is a refusal, so a test names those that it provokes.
 * @param {...number} statuses
 */
export function assertQuiet(...statuses) {
  const seen = complaints.splice(0).map((text) => Number(/^Failed to load resource.* status of (\d+)/.exec(text)?.[1]) || text);
  assert.deepEqual(seen, statuses);
}

/**
 * A browser profile of its own. Errors, violations of the policy and requests to other hosts are noted.
 * @param {import("playwright-core").Browser} browser
 * @param {string} baseURL
 */
export async function newPage(browser, baseURL) {
  const context = await browser.newContext({ baseURL, viewport: WIDE, reducedMotion: "reduce" });
  context.setDefaultTimeout(60_000);
  context.on("console", (message) => ["error", "warning"].includes(message.type()) && complaints.push(message.text()));
  context.on("weberror", (error) => complaints.push(String(error.error())));
  context.on("dialog", (dialog) => void (complaints.push(`A ${dialog.type()} opened.`), dialog.accept()));
  context.on("request", (request) => new URL(request.url()).origin !== baseURL && complaints.push(request.url()));
  return context.newPage();
}

/**
 * @param {Page} page
 * @param {string} token
 */
export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.getByRole("button", { name: "Sign in" }).click();
}

/**
 * @param {Page} page
 * @param {string} selector
 * @param {string | RegExp} hasText
 */
export const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/**
 * @param {Page} page
 * @param {string} name
 */
export const press = (page, name) => page.getByRole("button", { name, exact: true }).first().click();

/**
 * @param {Page} page
 * @param {string} name
 */
export const follow = (page, name) => page.locator("#main").getByRole("link", { name, exact: true }).first().click();

/**
 * @param {Page} page
 * @param {string} message
 */
export async function say(page, message) {
  await page.getByRole("textbox", { name: "Message" }).fill(message);
  await press(page, "Send");
}

/**
 * Lets the next request to `url` reach the server, and loses its reply as a proxy's fault would.
 * @param {Page} page
 * @param {string} url
 */
export function loseReply(page, url) {
  return page.route(url, async (route) => {
    const headers = { ...(await route.request().allHeaders()), "sec-fetch-site": "same-origin" };
    assert.ok((await route.fetch({ headers })).ok());
    await route.fulfill({ status: 502 });
  }, { times: 1 });
}

/**
 * No serious finding in the light or the dark, and nothing that sticks out of a smaller screen.
 * @param {Page} page
 * @param {string} name
 */
export async function audit(page, name) {
  /** @param {string} look */
  const shoot = (look) => CONSOLE_SHOTS && page.screenshot({ path: join(CONSOLE_SHOTS, `${name}-${look}.png`), caret: "initial" });
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    await shoot(colorScheme);
    const findings = await page.evaluate(async (isDark) => {
      const engine = /** @type {typeof axe} */ (Reflect.get(window, "axe"));
      // Only colours differ in the dark. Preloading would fetch the styles, which is slow.
      const options = { preload: false, ...(isDark && { runOnly: ["color-contrast", "link-in-text-block"] }) };
      const { violations } = await engine.run({ ...options, resultTypes: ["violations"] });
      const serious = violations.filter((it) => it.impact === "serious" || it.impact === "critical");
      return serious.flatMap((it) => it.nodes.map((node) => `${it.id} at ${node.target}: ${node.failureSummary}`));
    }, colorScheme === "dark");
    assert.deepEqual(findings, [], `${name}, ${colorScheme}`);
  }
  for (const [look, size] of Object.entries(SMALLER)) {
    await page.setViewportSize(size);
    await shoot(look);
    const isTooWide = await page.evaluate(() => [...document.querySelectorAll("html, main")].some((it) => it.scrollWidth > it.clientWidth));
    await page.setViewportSize(WIDE);
    assert.ok(!isTooWide, `${name} is wider than ${size.width} px`);
  }
}
