"""An invoice API and a stand-in for a model that streams in the `openai-chat` format."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOKENS_OF_A_CALL = 15
# Released each time the model is sent the message "stall".
stalled = threading.Semaphore(0)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def answer(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def stall(self) -> None:
        self.close_connection = True
        self.rfile.read()

    def do_GET(self) -> None:
        invoice = self.path.removeprefix("/invoices/")
        if self.path == "/stall":
            self.stall()
        elif invoice == "broken":
            self.answer(500, "text/plain", "out of order")
        else:
            self.answer(200, "application/json", json.dumps({"id": invoice, "lines": [30, 12]}))

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        if last["content"] == "stall":
            stalled.release()
            self.stall()
            return
        choice: dict[str, Any] = {"delta": {"content": last["content"]}, "finish_reason": "stop"}
        if last["role"] != "tool":
            function = {"name": "getInvoice", "arguments": json.dumps({"id": last["content"]})}
            call = {"index": 0, "id": "c0", "type": "function", "function": function}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": TOKENS_OF_A_CALL}
        chunk = json.dumps({"choices": [{"index": 0, **choice}], "usage": usage})
        self.answer(200, "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n")


def start() -> str:
    """Gives its URL. It serves until the process ends."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
