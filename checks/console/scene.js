/** A scratch workspace, `tm` in it, and `tm serve` on a terminal. With POSTGRES_URL, two of them serve behind nginx. */

import { execFile, execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";

import { startProxy } from "./proxy.js";

/** @typedef {import("node:child_process").ChildProcessWithoutNullStreams} Child */

const { TM = "", WORKSPACE = "", POSTGRES_URL = "", POSTGRES_BIN = "" } = process.env;

function createDatabase() {
  const name = randomUUID();
  execFileSync(join(POSTGRES_BIN, "createdb"), ["--maintenance-db", POSTGRES_URL, name]);
  return new URL(name, POSTGRES_URL).href;
}

export class Scene {
  root = mkdtempSync(join(tmpdir(), "console-"));
  /** Whether two replicas share a PostgreSQL database, instead of one server having SQLite. */
  isShared = Boolean(POSTGRES_URL);
  url = "";
  /** The one-time link that the server printed. */
  link = "";
  #options = { cwd: this.root, env: { ...process.env, ...(this.isShared && { TM_DATABASE_URL: createDatabase() }) } };
  /** @type {{child: Child, end: () => unknown}[]} */
  #running = [];
  /** @type {Awaited<ReturnType<typeof startProxy>> | undefined} */
  #proxy;

  /** @param {string} [mockUrl] Without it, the workspace is empty. */
  constructor(mockUrl) {
    this.write("tm.yaml", "version: 1\n");
    if (!mockUrl) return;
    cpSync(WORKSPACE, this.root, { recursive: true });
    this.write(".env", `MOCK_URL=${mockUrl}\nBILLING_TOKEN=secret-of-the-billing-api\n`);
  }

  /**
   * @param {string} path
   * @param {string} text
   */
  write(path, text) {
    mkdirSync(dirname(join(this.root, path)), { recursive: true });
    writeFileSync(join(this.root, path), text);
  }

  /**
   * The reply of a command that ran, whether or not it succeeded.
   * @param {...string} args
   * @returns {Promise<any>}
   */
  tm(...args) {
    return new Promise((resolve, reject) => {
      execFile(TM, [...args, "--json"], this.#options, (error, stdout) => {
        if (error && error.code !== 1 && error.code !== 3) reject(new Error(stdout, { cause: error }));
        else resolve(JSON.parse(stdout));
      });
    });
  }

  /**
   * Calls a workbench tool in a process of its own, as an MCP client would.
   * @param {string} name
   * @param {object} args
   * @returns {Promise<any>}
   */
  async mcp(name, args) {
    const child = spawn(TM, ["mcp"], { ...this.#options, stdio: ["pipe", "pipe", "ignore"] });
    const hello = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "check", version: "0" } };
    const messages = [
      { id: 1, method: "initialize", params: hello },
      { method: "notifications/initialized" },
      { id: 2, method: "tools/call", params: { name, arguments: args } },
    ];
    for (const message of messages) child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
    for await (const line of createInterface(child.stdout)) {
      const { id, result } = JSON.parse(line);
      if (id !== 2) continue;
      child.stdin.end();
      if (result.isError) throw new Error(result.content[0].text);
      return result.structuredContent;
    }
    throw new Error(`tm mcp did not answer ${name}.`);
  }

  /** @param {string} role */
  async token(role) {
    return String((await this.tm("token", "create", role, "--role", role)).token);
  }

  /**
   * A command that goes on until `stop`, such as `watch`.
   * @param {...string} args
   */
  start(...args) {
    return this.#keep(spawn(TM, args, this.#options));
  }

  async serve() {
    const links = await Promise.all(Array.from({ length: this.isShared ? 2 : 1 }, () => this.#startServer()));
    if (this.isShared) this.#proxy = await startProxy(links.map((it) => it.host), (child) => this.#keep(child));
    this.url = this.#proxy?.url ?? links[0].origin;
    this.link = links[0].href.replace(links[0].origin, this.url);
    return this;
  }

  async stop() {
    const running = this.#running.splice(0).filter(({ child }) => child.exitCode === null && !child.signalCode);
    for (const { end } of running) end();
    await Promise.all(running.map(({ child }) => once(child, "exit")));
    this.#proxy?.assertAllAnswered();
  }

  /** @returns {Promise<URL>} The link that it printed. */
  #startServer() {
    const server = spawn("script", ["-qfec", 'exec "$TM" serve --listen 127.0.0.1:0 --drain 1', "/dev/null"], this.#options);
    this.#keep(server, () => server.stdin.write("\x03"));
    let printed = "";
    return new Promise((resolve, reject) => {
      server.on("exit", () => reject(new Error(`tm serve printed no link:\n${printed}`)));
      server.stdout.on("data", (chunk) => {
        const link = /(http:\S+#\w+)\s/.exec((printed += chunk));
        if (link) resolve(new URL(link[1]));
      });
    });
  }

  /**
   * @param {Child} child
   * @param {() => unknown} end
   */
  #keep(child, end = () => child.kill()) {
    this.#running.push({ child, end });
    // A file that throws before its tests never reaches `stop`.
    const kill = () => child.kill();
    process.on("exit", kill);
    return child.on("exit", () => process.off("exit", kill));
  }
}
