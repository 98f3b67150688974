"""What each Python client does. Its script takes the arguments TM, WORKSPACE, URL and TOKEN."""

import asyncio
import json
import re
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

from mcp import StdioServerParameters
from mcp.types import CallToolResult, ListToolsResult

TM, WORKSPACE, URL, TOKEN = sys.argv[1:]
REMOTE = {"TM_SERVER": URL, "TM_TOKEN": TOKEN}
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
INVOICE = {"id": "INV-7", "status": "paid", "paid": True}


class AnyClient(Protocol):
    async def list_tools(self) -> ListToolsResult: ...

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> CallToolResult: ...


# A program, or a URL.
Target = StdioServerParameters | str
# A connected client, and the revision that it agreed on.
Connection = tuple[AnyClient, str]
Connect = Callable[[Target], AbstractAsyncContextManager[Connection]]

changes: list[object] = []


async def on_message(message: Any) -> None:
    # Version 1 wraps a notification.
    method = getattr(getattr(message, "root", message), "method", None)
    if method == "notifications/tools/list_changed":
        changes.append(message)


async def call(client: AnyClient, name: str, **arguments: Any) -> dict[str, Any]:
    # The two major versions name their attributes differently, but dump them alike.
    result = (await client.call_tool(name, arguments)).model_dump(by_alias=True)
    reply: dict[str, Any] = result["structuredContent"]
    assert json.loads(result["content"][0]["text"]) == reply, result
    assert result["isError"] == (reply["status"] == "error"), result
    return reply


async def workbench(client: AnyClient) -> None:
    names = [tool.name for tool in (await client.list_tools()).tools]
    assert "run_agent_test" in names, names

    run = await call(client, "run_agent_test", agentKey="clerk", input="INV-7", userId=2**70)
    assert json.loads(run["answer"].removeprefix("Found ")) == INVOICE, run
    assert run["toolCalls"] == [
        {"tool": "getInvoice", "args": {"id": "INV-7"}, "status": "success"}
    ], run
    assert run["usage"] == {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}, run
    trace = await call(client, "inspect_agent_debug", debugId=run["debugId"])
    assert trace["userId"] == str(2**70), trace

    missing = await call(client, "run_agent_test", agentKey="nope", input="Hello")
    assert missing["error"] == "Agent not found: 'nope'. Use list_agents to get available keys."


async def workspace_tools(client: AnyClient) -> None:
    [tool] = (await client.list_tools()).model_dump(by_alias=True)["tools"]
    assert (tool["name"], tool["annotations"]["readOnlyHint"]) == ("getInvoice", True), tool
    result = await call(client, "getInvoice", id="INV-7")
    assert result == INVOICE, result


async def synced_tools(client: AnyClient) -> None:
    await workspace_tools(client)
    file, description = Path(WORKSPACE, "tools/getInvoice.yaml"), f"Edit {uuid4()}"
    file.write_text(re.sub("^description: .*", f"description: {description}", file.read_text()))
    assert not changes, changes
    sync = await asyncio.create_subprocess_exec(
        TM, "-C", WORKSPACE, "sync", env=REMOTE, stdout=asyncio.subprocess.DEVNULL
    )
    assert await sync.wait() == 0
    async with asyncio.timeout(60):
        while not changes:
            await asyncio.sleep(0.1)
    [tool] = (await client.list_tools()).tools
    assert tool.description == description, tool


def local(*flags: str) -> Target:
    return StdioServerParameters(command=TM, args=["-C", WORKSPACE, "mcp", *flags])


def relay(*flags: str) -> Target:
    # Outside the workspace, so that only the server can answer.
    return StdioServerParameters(command=TM, args=["-C", "/", "mcp", *flags], env=REMOTE)


async def check(connect: Connect, expected: str) -> None:
    for scenario, door, target in [
        (workbench, "stdio", local()),
        (workspace_tools, "stdio", local("--tools")),
        (workbench, "HTTP", f"{URL}/mcp"),
        (synced_tools, "HTTP", f"{URL}/mcp/tools"),
        (workbench, "the relay", relay()),
        (synced_tools, "the relay", relay("--tools")),
    ]:
        changes.clear()
        async with connect(target) as (client, revision):
            assert revision == expected, revision
            await scenario(client)
        print(f"mcp {version('mcp')} on {revision} over {door}: {scenario.__name__} passed")
