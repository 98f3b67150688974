// Adds the token, which the suite cannot send, and passes all else on as it is, Host and Origin too.
// It also answers the fixture tools' own requests. Usage: node proxy.js TM WORKSPACE URL, with TOKEN set.

import { execFile } from "node:child_process";
import { appendFile } from "node:fs/promises";
import { createServer, request as send } from "node:http";
import { argv, env, stdout } from "node:process";
import { pipeline } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { URL } from "node:url";
import { promisify } from "node:util";

const [tm, workspace, target] = argv.slice(2);
const { hostname, port } = new URL(target);

/** @type {Record<string, (() => Promise<unknown>) | undefined>} */
const fixtures = {
  "/slow": () => sleep(4500),
  "/never": () => new Promise(() => {}),
  "/change": async () => {
    await appendFile(`${workspace}/tools/changing.yaml`, "  And again.\n");
    await promisify(execFile)(tm, ["-C", workspace, "sync"]);
  },
};

const server = createServer(async (request, response) => {
  const { method, url: path = "" } = request;
  const fixture = fixtures[path];
  if (fixture) {
    await fixture();
    response.end("Done.");
    return;
  }
  const headers = [...request.rawHeaders, "Authorization", `Bearer ${env.TOKEN}`];
  const onward = send({ hostname, port, method, path, headers, agent: false }, (answer) => {
    response.writeHead(answer.statusCode ?? 502, answer.rawHeaders).flushHeaders();
    pipeline(answer, response, () => {});
  });
  onward.on("error", () => response.destroy());
  response.on("close", () => onward.destroy());
  request.pipe(onward);
});

server.listen(0, "127.0.0.1", () => {
  const own = /** @type {import("node:net").AddressInfo} */ (server.address());
  stdout.write(`listening on http://127.0.0.1:${own.port}\n`);
});
