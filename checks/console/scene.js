/** A scratch workspace, `tm` in it, and `tm serve` on a terminal. */

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";

const { TM = "", WORKSPACE = "" } = process.env;

export class Scene {
  root = mkdtempSync(join(tmpdir(), "console-"));
  url = "";
  /** The one-time link that the server printed. */
  link = "";
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #server;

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
      execFile(TM, [...args, "--json"], { cwd: this.root }, (error, stdout) => {
        if (error && error.code !== 1) reject(new Error(stdout, { cause: error }));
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
    const child = spawn(TM, ["mcp"], { cwd: this.root, stdio: ["pipe", "pipe", "ignore"] });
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

  async serve() {
    const server = spawn("script", ["-qfec", 'exec "$TM" serve --listen 127.0.0.1:0 --drain 1', "/dev/null"], { cwd: this.root });
    this.#server = server;
    let printed = "";
    this.link = await new Promise((resolve, reject) => {
      server.on("exit", () => reject(new Error(`tm serve printed no link:\n${printed}`)));
      server.stdout.on("data", (chunk) => {
        const link = /(http:\S+#\w+)\s/.exec((printed += chunk));
        if (link) resolve(link[1]);
      });
    });
    this.url = new URL(this.link).origin;
    return this;
  }

  async stop() {
    if (this.#server?.exitCode !== null) return;
    this.#server.stdin?.write("\x03");
    await once(this.#server, "exit");
  }
}
