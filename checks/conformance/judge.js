// Judges the suite's results more strictly than its exit code does, which leaves out the scenarios
// that it does not score, and is content with some for the wrong reason.
// Usage: node judge.js EXPECTED_FAILURES RESULTS, where RESULTS has a folder for each revision.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { argv, stdout } from "node:process";

/** @typedef {{id: string, status: string, errorMessage?: string, details?: unknown}} Check */

const [listFile, results] = argv.slice(2);
const listed = Array.from(readFileSync(listFile, "utf8").matchAll(/^ {2}- (\S+)$/gm), (it) => it[1]);
const unused = new Set(listed);

/**
 * Checks that must succeed, with what their details must hold. Without that, a missing tool, a
 * refused token or a skip would pass for some.
 *
 * @type {Record<string, RegExp>}
 */
const inBoth = {
  "tools-list": /test_simple_text/,
  "tools-call-simple-text": /"This is a simple text response for testing\."}\],"isError":false/,
  "tools-call-error": /intentionally returns an error/,
  "tools-call-image": /image\/png/,
  "tools-call-audio": /"hasAudioContent":true/,
  "tools-call-with-progress": /"progress":3/,
  "localhost-host-rebinding-rejected": /"statusCode":403.*The Host 'evil\.example\.com'/,
  "localhost-host-valid-accepted": /"statusCode":200/,
  "server-accepts-multiple-post-streams": /\[200,200,200\]/,
};
const evidence = {
  "2025-11-25": { ...inBoth, "server-initialize": /"connected":true/, ping: /"result":{}/ },
  "2026-07-28": { ...inBoth, "sep-2575-server-sends-subscription-ack": /subscriptions\/acknowledged/ },
};

for (const [revision, wanted] of Object.entries(evidence)) {
  const counts = { passed: 0, "passed in the parts that apply": 0, listed: 0, "without a check": 0 };
  /** @type {Check[]} */
  const succeeded = [];
  for (const folder of readdirSync(`${results}/${revision}`)) {
    const scenario = folder.replace(/^server-|-\d{4}-\d\d-\d\dT.*$/g, "");
    /** @type {Check[]} */
    const checks = JSON.parse(readFileSync(`${results}/${revision}/${folder}/checks.json`, "utf8"));
    const missed = checks.filter((it) => ["FAILURE", "WARNING"].includes(it.status));
    for (const { id, errorMessage } of missed) {
      const entry = listed.find((it) => it === scenario || it === `${scenario}:${id}`);
      assert.ok(entry, `${revision}: ${scenario}:${id} is not listed, and failed: ${errorMessage}`);
      unused.delete(entry);
    }
    const good = checks.filter((it) => it.status === "SUCCESS");
    succeeded.push(...good);
    if (listed.includes(scenario)) counts.listed += 1;
    else if (missed.length) counts["passed in the parts that apply"] += 1;
    else counts[good.length ? "passed" : "without a check"] += 1;
  }
  for (const [id, pattern] of Object.entries(wanted)) {
    const check = succeeded.find((it) => it.id === id);
    assert.match(JSON.stringify(check?.details ?? null), pattern, `${revision}: ${id} proves nothing`);
  }
  const summary = Object.entries(counts).map(([outcome, count]) => `${count} ${outcome}`);
  stdout.write(`${revision}: ${summary.join(", ")}\n`);
}
assert.deepEqual([...unused], [], "These are listed, and did not fail");
