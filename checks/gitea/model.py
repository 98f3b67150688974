"""A stand-in for a model in the `openai-chat` format. It comments, and then repeats the result."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# The last message of each call.
heard: list[str] = []


def reply(last: dict[str, Any]) -> dict[str, Any]:
    if last["role"] == "tool":
        return {"content": last["content"]}
    number, title = last["content"].split(": ", 1)
    arguments = json.dumps({"issue": int(number), "text": f"Thanks for: {title}"})
    call = {"name": "comment", "arguments": arguments}
    return {"tool_calls": [{"id": "c0", "type": "function", "function": call}]}


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        heard.append(last["content"])
        message = {"role": "assistant", **reply(last)}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def start() -> None:
    """On the port that the workspace's tm.yaml names."""
    server = ThreadingHTTPServer(("127.0.0.1", 3001), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
