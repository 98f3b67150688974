/** Images and PDFs in a chat and in a trace. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { audit, follow, press, say, sees } from "./browser.js";
import { MARKUP } from "./mock.js";
import { openConsole, until } from "./setup.js";

const { mock, page } = await openConsole((scene) => {
  scene.write("tools/getChart.yaml", "description: Draw the sales\nrequest: {service: billing, path: /chart}");
  scene.write("agents/viewer.md", "---\nname: Viewer\ntools: [getChart]\n---\nLook closely.");
});
const image = (mock.chart = await page.screenshot({ clip: { x: 0, y: 0, width: 250, height: 150 } }));
const pdf = { name: "terms.pdf", mimeType: "application/pdf", buffer: Buffer.from("%PDF-1.7\n") };

/** @param {{name: string, mimeType: string, buffer: Buffer}[]} files */
async function attach(...files) {
  const chooser = page.waitForEvent("filechooser");
  await press(page, "Attach files");
  await (await chooser).setFiles(files);
  await until(async () => (await page.locator(".composer .attachment").count()) >= files.length);
}

/** @param {string} selector */
async function showsImage(selector) {
  const shown = page.locator(`${selector} img`).first();
  await shown.scrollIntoViewIfNeeded();
  await until(() => shown.evaluate((it) => it instanceof HTMLImageElement && it.naturalWidth > 0));
}

test("files go with a message, and show in the chat and in its trace", async () => {
  await page.goto("/agents/viewer");
  await attach({ name: MARKUP, mimeType: "image/png", buffer: image }, pdf, { ...pdf, name: "wrong.pdf" });
  await press(page, "Remove wrong.pdf");
  await audit(page, "chat-attaching");
  await say(page, "Draw the chart");
  await sees(page, ".exchange[data-stays]", "It rises.");
  assert.equal(await page.locator(".composer .attachment").count(), 0);
  const sent = JSON.stringify(mock.messages);
  assert.ok(sent.includes(image.toString("base64")) && sent.includes("terms.pdf") && !sent.includes("wrong.pdf"));

  await page.reload();
  await showsImage(".exchange > .files");
  await sees(page, ".attachment", "<img class=injected");
  assert.equal(await page.locator(".injected, body script").count(), 0);
  const download = page.waitForEvent("download");
  await follow(page, "terms.pdf");
  assert.equal((await download).suggestedFilename(), "terms.pdf");
  await page.locator("summary", { hasText: "1 file" }).click();
  await showsImage(".step");
  await audit(page, "chat-files");

  await follow(page, "Trace");
  await page.locator("#run summary", { hasText: "1 file" }).click();
  await showsImage("#run .step");
  await audit(page, "run-files");
});

test("a file that is refused stays to be removed, and one can be pasted and sent alone", async () => {
  await page.goto("/agents/viewer");
  await attach({ name: "page.png", mimeType: "image/png", buffer: Buffer.from(MARKUP) });
  await say(page, "Look");
  await sees(page, ".unsent", "'page.png' is not an image or a PDF");
  await press(page, "Remove page.png");

  const box = page.getByRole("textbox", { name: "Message" });
  await box.fill("");
  await box.evaluate((element) => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File(["%PDF-1.7"], "pasted.pdf"));
    element.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
  });
  await press(page, "Send");
  await sees(page, ".exchange[data-stays] .attachment", "pasted.pdf");
});
