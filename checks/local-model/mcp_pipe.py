"""Calls the workbench of a running `tm mcp`, which keeps its model loaded between calls."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Workbench:
    def __init__(self, folder: Path, server: Popen[str]) -> None:
        assert server.stdin and server.stdout
        self.folder = folder
        self.pid = server.pid
        self.requests = server.stdin
        self.replies = server.stdout

    def request(self, method: str, params: dict[str, Any]) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": META}}
        print(json.dumps(request), file=self.requests, flush=True)
        return json.loads(self.replies.readline())["result"]

    def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        return json.loads(result["content"][0]["text"])

    def one_turn(self, preset: dict[str, Any], tools: list[str], message: str) -> Any:
        """The trace of an embedded model's first turn. The run ends before any tool is called."""
        settings = {"presets": {"default": {"provider": "local", **preset}}}
        (self.folder / "tm.yaml").write_text(json.dumps(settings))
        front_matter = json.dumps({"tools": tools, "max_turns": 1})
        (self.folder / "agents/caller.md").write_text(f"---\n{front_matter}\n---\n")
        reply = self.call("run_agent_test", {"agentKey": "caller", "input": message})
        assert reply.get("usage", {}).get("completion_tokens"), reply
        [turn] = self.call("inspect_agent_debug", {"debugId": reply["debugId"]})["turns"]
        return turn


@contextmanager
def workbench_in(folder: Path, tm: str, env: dict[str, str] | None = None) -> Iterator[Workbench]:
    """Makes the empty `folder` a workspace, and serves it."""
    (folder / "tm.yaml").touch()
    (folder / "agents").mkdir()
    with Popen([tm, "mcp"], cwd=folder, env=env, stdin=PIPE, stdout=PIPE, text=True) as server:
        yield Workbench(folder, server)
