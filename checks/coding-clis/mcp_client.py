"""The least that calls the tools of an MCP server on stdio."""

import json
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class McpClient:
    def __init__(self, command: list[str], env: dict[str, str], folder: Path) -> None:
        pipe = subprocess.PIPE
        self.server = subprocess.Popen(
            command, env=env, cwd=folder, stdin=pipe, stdout=pipe, text=True
        )
        self.asked = 0
        client = {"name": "check", "version": "1"}
        self.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")

    def send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.server.stdin, flush=True)

    def ask(self, method: str, /, **params: object) -> Json:
        self.asked += 1
        self.send(id=self.asked, method=method, params=params)
        for line in self.server.stdout or []:
            reply = json.loads(line)
            if reply.get("id") == self.asked:
                assert "result" in reply, reply
                return dict(reply["result"])
        raise EOFError(f"The server ended before it answered {method}.")

    def call(self, tool: str, /, **arguments: object) -> Json:
        result = self.ask("tools/call", name=tool, arguments=arguments)
        return dict(json.loads(result["content"][0]["text"]))

    def close(self) -> None:
        self.server.communicate(timeout=60)
