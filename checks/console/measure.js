/** Times the pages of a workspace with 1,000 agents, 2,000 tools and 100,000 runs. */

import { readFileSync, rmSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";

import { assertQuiet, audit, launch, newPage, sees, signIn } from "./browser.js";
import { startMock } from "./mock.js";
import { Scene } from "./scene.js";

const [AGENTS, TOOLS, RUNS, DAYS, TRIES] = [1000, 2000, 100_000, 90, 9];

/**
 * Makes one agent and one run for real, and multiplies their rows through an export of the store.
 * @param {Scene} scene
 */
async function seed(scene) {
  await scene.mcp("agents_save", { name: "Seed", customSystemPrompt: "Be brief. ".repeat(100) });
  await scene.tm("test-chat", "seed", "Hello");
  const [small, large] = ["small.jsonl", "large.jsonl"].map((name) => join(scene.root, name));
  await scene.tm("store", "export", small);
  const [header, ...lines] = readFileSync(small, "utf8").trim().split("\n").map((line) => JSON.parse(line));
  const { end } = lines.pop();
  /** @type {(table: string, count: number, vary: (n: number, values: any) => object) => void} */
  const multiply = (table, count, vary) => {
    const { values } = lines.find((line) => line.row.table === table).row;
    for (let n = 0; n < count; n++) lines.push({ row: { table, values: { ...values, ...vary(n, values) } } });
    end.rows[table] += count;
  };
  /** @param {number} n */
  const facts = (n) => ({ id: String(n).padStart(26, "0"), ms: Date.now() - Math.floor(((RUNS - n) / RUNS) * DAYS * 86_400_000), agent: `agent_${n % AGENTS}`, user_id: `user-${n % 200}` });
  multiply("agents", AGENTS, (n, { definition }) => ({ key: `agent_${n}`, definition: definition.replace("Seed", `Agent ${n}`) }));
  multiply("runs", RUNS, (n) => {
    const { id, ms, agent, user_id } = facts(n);
    return { id, user_id, name: agent, created_at: ms * 1000, status: n % 50 ? "success" : "error" };
  });
  multiply("ledger", RUNS, (n) => {
    const { id, ms, agent, user_id } = facts(n);
    return { id: n + 10, run_id: id, root_id: id, agent, user_id, at: ms * 1000, day: new Date(ms).toISOString().slice(0, 10) };
  });
  await writeFile(large, [header, ...lines, { end }].map((line) => `${JSON.stringify(line)}\n`).join(""));
  rmSync(join(scene.root, ".tm"), { recursive: true });
  await scene.tm("store", "import", large);
  const tool = readFileSync(join(scene.root, "tools/sendInvoice.yaml"), "utf8");
  for (let n = 0; n < TOOLS; n++) scene.write(`tools/many/tool_${n}.yaml`, tool);
}

/**
 * @param {string} name
 * @param {() => Promise<unknown>} work
 */
async function time(name, work) {
  const times = [];
  while (times.length < TRIES) {
    const started = performance.now();
    await work();
    times.push(Math.round(performance.now() - started));
  }
  console.log(`${name}: first ${times[0]} ms, median ${times.sort((a, b) => a - b)[TRIES >> 1]} ms`);
}

const mock = await startMock();
const scene = new Scene(mock.url);
await seed(scene);
const token = await scene.token("admin");
const [browser] = await Promise.all([launch(), scene.serve()]);
try {
  const lists = ["/runs", "/runs?agent=agent_7&status=success", "/runs?status=failed", "/runs?search=hello", "/runs?search=00000000000000000000000007", "/runs?offset=99900", "/agents", "/tools", "/tools?search=tool_19"];
  for (const path of [...lists, "/tools/tool_7", "/agents/agent_7", "/usage?since=" + new Date(Date.now() - 29 * 86_400_000).toISOString().slice(0, 10), "/console/sidebar"]) {
    await time(path, async () => {
      const response = await fetch(scene.url + path, { headers: { authorization: `Bearer ${token}`, "x-tm-only-main": "1" } });
      const text = await response.text();
      if (!response.ok || text.includes("matches")) throw new Error(text);
    });
  }
  const page = await newPage(browser, scene.url);
  await page.goto("/runs");
  await signIn(page, token);
  await sees(page, "h1", "Runs");
  await time("A whole load of /runs in Chromium", () => page.reload());
  await page.goto("/usage");
  await audit(page, "large-usage");
  assertQuiet();
} finally {
  await browser.close();
  await scene.stop();
  mock.close();
}
