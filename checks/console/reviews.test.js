/** Feedback and scores show with their runs. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { audit, sees } from "./browser.js";
import { openConsole, until } from "./setup.js";

const { scene, page } = await openConsole();

/** @param {string[]} inputs Those of the rows that the list must come to show. */
const listsOnly = (...inputs) => until(async () => String(await page.locator("tbody .gist").allTextContents()) === String(inputs));

test("runs are marked and filtered by their feedback, and a run's page has its comment and its scores as text", async () => {
  const headers = { authorization: `Bearer ${await scene.token("admin")}`, "content-type": "application/json" };
  const comment = "<img src=x onerror=alert(1)> It was **not** paid.";
  for (const [input, rating] of [["Is INV-57 paid?", "down"], ["Good morning", "up"]]) {
    const { debugId } = await scene.mcp("run_agent_test", { agentKey: "support", input });
    const body = JSON.stringify({ rating, comment });
    assert.equal((await fetch(`${scene.url}/api/v1/runs/${debugId}/feedback`, { method: "POST", headers, body })).status, 200);
  }
  scene.write("frugal.yaml", "not_called: getInvoice");
  assert.equal((await scene.tm("score", "--expect", "frugal.yaml")).failed, 1);

  await page.goto("/runs");
  await listsOnly("Good morning", "Is INV-57 paid?");
  await sees(page, "tbody tr:first-child", /rated up\s*passed frugal/);
  await sees(page, "tbody tr:last-child", /rated down\s*failed frugal/);
  await audit(page, "runs-with-reviews");
  await page.getByRole("radio", { name: "Rated down" }).check();
  await listsOnly("Is INV-57 paid?");
  assert.match(page.url(), /feedback=down/);

  await page.locator("a.row").click();
  await sees(page, "#feedback", /rated down\s*token:admin/);
  assert.equal(await page.locator("#feedback .prose").textContent(), comment);
  await sees(page, "#scores", "not_called: getInvoice was called");
  await audit(page, "run-with-reviews");

  await page.goto("/runs?feedback=sideways");
  await sees(page, ".notice.bad", "feedback");
});
