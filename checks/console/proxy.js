/** nginx in front of replicas. Its configuration is read from the docs, so that what they recommend is what is tested. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

const { NGINX_PROGRAM = "", NGINX_DOCS = "", TLS_CERTIFICATE, TLS_KEY } = process.env;

/** nginx does not take port 0. */
async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return port;
}

/**
 * @param {string} address
 * @param {string[]} replicas
 */
function configuration(address, replicas) {
  let site = /```nginx\n([^`]+)/.exec(readFileSync(NGINX_DOCS, "utf8"))?.[1] ?? "";
  for (const [example, own] of [
    ["server 127.0.0.1:7420;", replicas.map((it) => `server ${it};`).join(" ")],
    ["listen 443", `listen ${address}`],
    ["/etc/ssl/tm.example.com.crt", `"${TLS_CERTIFICATE}"`],
    ["/etc/ssl/tm.example.com.key", `"${TLS_KEY}"`],
  ]) {
    assert.ok(site.includes(example), `The nginx example in ${NGINX_DOCS} no longer has: ${example}`);
    site = site.replace(example, own);
  }
  // A single process keeps one order for the round robin, and stays the user who may enter the scratch folder.
  return `daemon off; master_process off; pid nginx.pid; events {}
    http {
      ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((it) => `${it}_temp_path ${it};`).join(" ")}
      log_format replicas "$upstream_addr $upstream_status";
      access_log access.log replicas;
      ${site}
    }`;
}

/**
 * @param {string[]} replicas Each is a host with its port.
 * @param {(nginx: import("node:child_process").ChildProcessWithoutNullStreams) => void} keep Takes the process, to end it later.
 */
export async function startProxy(replicas, keep) {
  const [folder, address] = [mkdtempSync(join(tmpdir(), "nginx-")), `127.0.0.1:${await freePort()}`];
  writeFileSync(join(folder, "nginx.conf"), configuration(address, replicas));
  const nginx = spawn(NGINX_PROGRAM, ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]);
  keep(nginx);
  nginx.stderr.pipe(process.stderr, { end: false });
  // It writes this file once it listens. A request to find that out would count as a replica's answer.
  while (!existsSync(join(folder, "nginx.pid"))) {
    assert.equal(nginx.exitCode ?? nginx.signalCode, null, "nginx did not start.");
    await setTimeout(20);
  }
  return {
    url: `https://${address}`,
    assertAllAnswered() {
      // A replica that cannot be reached is logged too, with a 5xx status.
      const answered = readFileSync(join(folder, "access.log"), "utf8").match(/^\S+(?= [1-4]\d\d$)/gm);
      assert.deepEqual(new Set(answered), new Set(replicas), "Each replica must have answered a request.");
    },
  };
}
