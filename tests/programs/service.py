"""The agent as a web service, which keeps its one conversation in memory."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from agent import answer

conversation: list[Any] = []


class Chat(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if asked["message"] == "crash":
            sys.exit("out of luck")
        conversation.append({"role": "user", "content": asked["message"]})
        reply = answer(conversation)
        conversation.append({"role": "assistant", "content": reply})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"reply": f"{reply} ({len(conversation)} so far)"}).encode()
        )


Path(f"{os.getpid()}.pid").touch()
HTTPServer(("127.0.0.1", int(sys.argv[1])), Chat).serve_forever()
