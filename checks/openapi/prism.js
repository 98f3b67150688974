// Prism as a mock on loopback, which refuses a request that its document does not allow.
import { spawn } from "node:child_process";
import process from "node:process";
import { setImmediate } from "node:timers";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { parse } from "yaml";

const PRISM = join(import.meta.dirname, "node_modules/@stoplight/prism-cli/dist/index.js");

/**
 * Only requests are judged. With its responses, Prism takes minutes over a large document, and
 * answers a wrong request with the document's own example instead of the reason.
 * @param {string} file
 */
function withoutResponses(file) {
  // Prism takes this reference of Petstore 3.1, to an `$id` and an `$anchor`, for a file.
  const text = readFileSync(file, "utf8").replace(
    "/components/schemas/petdetails#pet_details_id",
    "'#/components/schemas/PetDetails/properties/id'",
  );
  const document = file.endsWith(".json") ? JSON.parse(text) : parse(text, { maxAliasCount: -1, uniqueKeys: false });
  for (const operation of Object.values(document.paths).flatMap(Object.values)) {
    if (operation.responses) operation.responses = { 200: { description: "Accepted" } };
  }
  return document;
}

/**
 * @param {string} file
 * @param {string} folder Where its copy of the document goes.
 */
export async function startPrism(file, folder) {
  const copy = join(folder, "judged.json");
  writeFileSync(copy, JSON.stringify(withoutResponses(file)));
  const flags = ["mock", copy, "--host", "127.0.0.1", "--port", "0", "--multiprocess=false", "--cors=false"];
  const child = spawn(process.execPath, [PRISM, ...flags], { stdio: ["ignore", "pipe", "inherit"] });
  const exit = once(child, "exit");
  let last = "";
  for await (const line of createInterface(child.stdout)) {
    const url = /listening on (http:\/\/127\.0\.0\.1:\d+)/.exec(line)?.[1];
    last = line;
    if (!url) continue;
    setImmediate(() => child.stdout.resume());
    return { url, stop: () => child.kill() && exit };
  }
  throw new Error(`Prism did not start on ${file}: ${last}`);
}
