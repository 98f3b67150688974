"""Calls the workbench of a running `tm mcp`, which keeps its model loaded between calls."""

import json
from subprocess import Popen
from typing import Any

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Workbench:
    def __init__(self, server: Popen[str]) -> None:
        assert server.stdin and server.stdout
        self.requests = server.stdin
        self.replies = server.stdout

    def request(self, method: str, params: dict[str, Any]) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": META}}
        print(json.dumps(request), file=self.requests, flush=True)
        return json.loads(self.replies.readline())["result"]

    def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        return json.loads(result["content"][0]["text"])
