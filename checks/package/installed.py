"""Uses the `tm` on PATH as a new user would, in the current folder."""

import json
import subprocess
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Model(BaseHTTPRequestHandler):
    """Looks the invoice up, then repeats what the tool said."""

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]
        message: dict[str, object] = {"role": "assistant", "content": f"Found {last['content']}"}
        if last["role"] != "tool":
            call = {"name": "getInvoice", "arguments": '{"id": "INV-2026-001"}'}
            message["tool_calls"] = [{"id": "c0", "type": "function", "function": call}]
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def output(*command: str, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 0, done.stdout
    return done.stdout


def demo() -> None:
    model = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{model.server_port}/v1"
    steps = json.loads(output("tm", "demo", "--base-url", url, "--model", "x", "--json"))["steps"]
    read, write, replay, chat = steps
    assert read["result"]["status"] == "overdue", read
    assert write["response"]["stubbed"], write
    assert replay["passed"] > 0 and replay["failed"] == 0, replay
    assert '"status":"paid"' in chat["answer"], chat


def client_settings() -> None:
    folder = Path('it\'s a "shop" \\ é\t\x7f#').absolute()
    output("tm", "init", str(folder))
    snippet = output("tm", "-C", str(folder), "mcp", "--tools", "--print-config", "codex")
    server = tomllib.loads(snippet)["mcp_servers"]["toolmill-tools"]
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
    reply = output(server["command"], *server["args"], stdin=json.dumps(request) + "\n")
    assert [it["name"] for it in json.loads(reply)["result"]["tools"]] == ["daysBetween"], reply


demo()
client_settings()
