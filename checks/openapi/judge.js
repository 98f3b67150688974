// Usage: judge.js TM DOCUMENTS SCRATCH [FILE ...]
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import console from "node:console";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { parse } from "yaml";
import { object } from "./arguments.js";
import { startBracketJudge } from "./brackets.js";
import { startPrism } from "./prism.js";

const [tm, documents, scratch, ...only] = process.argv.slice(2);

/**
 * `accepted` is how many calls the judge must accept: with the required arguments, and with the optional
 * ones too. docs/reference/import.md gives the reasons for the rest. A slow one is imported, and called only if named.
 * @type {{file: string, operations: number, accepted: number[], isSlow?: boolean}[]}
 */
const DOCUMENTS = [
  { file: "petstore-2.0.json", operations: 4, accepted: [4, 4] },
  { file: "petstore-3.0.yaml", operations: 19, accepted: [19, 19] },
  { file: "petstore-3.1.yaml", operations: 6, accepted: [6, 6] },
  { file: "box.json", operations: 296, accepted: [293, 293], isSlow: true },
  { file: "discord.json", operations: 242, accepted: [242, 237], isSlow: true },
  { file: "slack.json", operations: 174, accepted: [174, 174] },
  { file: "stripe.yaml", operations: 482, accepted: [482, 480] },
  { file: "twilio.json", operations: 197, accepted: [197, 192] },
  { file: "xero-accounting.yaml", operations: 235, accepted: [211, 211], isSlow: true },
];

/**
 * @param {string} workspace
 * @param {string[]} args
 */
function run(workspace, ...args) {
  return JSON.parse(execFileSync(tm, ["-C", workspace, ...args, "--json"], { encoding: "utf8", maxBuffer: 1 << 26 }));
}

/**
 * @param {string} workspace
 * @param {string} file
 * @param {string} url The only address that its tools can reach.
 * @param {number} operations
 */
function importAll(workspace, file, url, operations) {
  writeFileSync(join(workspace, "tm.yaml"), "");
  const reply = run(workspace, "import", "openapi", file, "--service", "api", "--base-url", url);
  assert.deepEqual([reply.imported, reply.skipped], [operations, []]);
  const lines = reply.variables.map((/** @type {{name: string}} */ it) => `${it.name}=not-a-real-secret\n`);
  writeFileSync(join(workspace, ".env"), lines.join(""));
  const checked = run(workspace, "check");
  assert.deepEqual([checked.tools, checked.problems], [operations, []]);
  const { services } = parse(readFileSync(join(workspace, "tm.yaml"), "utf8"));
  assert.deepEqual([Object.keys(services), services.api.base_url, services.api.auth?.oauth2], [["api"], url, undefined]);
}

/** @param {string} workspace */
async function connect(workspace) {
  const client = new Client({ name: "judge", version: "1" });
  await client.connect(new StdioClientTransport({ command: tm, args: ["-C", workspace, "mcp", "--tools"] }));
  return client;
}

/**
 * Why the call failed, if it did.
 * @param {Client} client
 * @param {string} name
 * @param {unknown} args
 */
async function refusal(client, name, args) {
  const result = await client.callTool({ name, arguments: /** @type {Record<string, unknown>} */ (args) });
  if (!result.isError) return undefined;
  const [{ text }] = /** @type {{text: string}[]} */ (result.content);
  assert.doesNotMatch(text, /Could not connect|broke off/, `The judge stopped at ${name}`);
  return text;
}

/**
 * How many calls were accepted, with the required arguments and with two levels of optional ones.
 * @param {string} workspace
 */
async function callAll(workspace) {
  const client = await connect(workspace);
  const accepted = [0, 0];
  /** @type {string | undefined} */
  let cursor;
  do {
    const page = await client.listTools({ cursor });
    for (const { name, inputSchema } of page.tools) {
      for (const [column, levels] of [0, 2].entries()) {
        const reason = await refusal(client, name, object(inputSchema, levels, true));
        if (reason === undefined) accepted[column] += 1;
        else console.log(`  ${name}, ${levels ? "all" : "required"}: ${reason.replace(/^.*("validation":| answered )/s, "").slice(0, 400)}`);
      }
    }
    cursor = page.nextCursor;
  } while (cursor);
  await client.close();
  return accepted;
}

const PET = { name: "Rex", photoUrls: ["a"] };
/**
 * Tools spoilt as a faulty import would: the name, a text and its replacement, the arguments, and
 * what the judge must say.
 * @type {Record<string, [string, string, string, unknown, RegExp][]>}
 */
const FAULTS = {
  "petstore-3.0.yaml": [
    ["api_addPet", '    name: "{{ args.name }}"\n', "", PET, /required property 'name'/],
    ["api_updatePet", "  json:", "  text: x\n  query:", PET, /415/],
    ["api_findPetsByStatus", "{{ args.status }}", "lost", {}, /allowed values/],
    ["api_getPetById", "{{ args.petId }}", "x", { petId: 1 }, /must be integer/],
    ["api_deletePet", "  method:", "  auth: false\n  method:", { petId: 1 }, /401/],
  ],
  "stripe.yaml": [
    ["api_GetCustomers", "style: brackets", "style: repeat", { expand: ["a"] }, /must be array/],
    ["api_PostCustomers", "style: brackets", "style: json", { tax: {} }, /must be object/],
  ],
};

/**
 * @param {string} workspace
 * @param {(typeof FAULTS)[string]} faults
 */
async function control(workspace, faults) {
  for (const [name, right, wrong, args, reason] of faults) {
    const file = join(workspace, `tools/api/${name}.yaml`);
    writeFileSync(file, readFileSync(file, "utf8").replace(right, wrong));
    const client = await connect(workspace);
    const refused = await refusal(client, name, args);
    await client.close();
    assert.match(refused ?? "accepted", reason);
  }
  console.log(`  All ${faults.length} spoilt tools were refused`);
}

/** @param {(typeof DOCUMENTS)[number]} document */
async function check({ file, operations, accepted, isSlow }) {
  const workspace = join(scratch, file.replaceAll(".", "-"));
  mkdirSync(workspace);
  if (isSlow && !only.includes(file)) {
    importAll(workspace, join(documents, file), "https://never-called.invalid", operations);
    console.log(`${file}: ${operations} imported; name it on the command line to have its tools called`);
    return;
  }
  const judge = await (file === "stripe.yaml" ? startBracketJudge : startPrism)(join(documents, file), workspace);
  try {
    importAll(workspace, join(documents, file), judge.url, operations);
    const found = await callAll(workspace);
    console.log(`${file}: ${operations} imported; accepted ${found[0]} with required arguments, ${found[1]} with all`);
    assert.ok(found.every((count, column) => count >= accepted[column]), `${file}: expected at least ${accepted}`);
    if (file in FAULTS) await control(workspace, FAULTS[file]);
  } finally {
    await judge.stop();
  }
}

for (const name of only) {
  assert.ok(DOCUMENTS.some((it) => it.file === name), `${name} is not one of the documents`);
}
const waiting = DOCUMENTS.filter((it) => !only.length || only.includes(it.file)).values();
const work = async () => {
  for (const document of waiting) await check(document);
};
await Promise.all([work(), work()]);
