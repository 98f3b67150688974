"""What each Python client does. Its script takes the arguments TM and WORKSPACE."""

import json
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from typing import Any, Protocol

from mcp import StdioServerParameters
from mcp.types import CallToolResult, ListToolsResult

INVOICE = {"id": "INV-7", "status": "paid", "paid": True}


class AnyClient(Protocol):
    async def list_tools(self) -> ListToolsResult: ...

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> CallToolResult: ...


# Gives a connected client, and the revision that it agreed on.
Connect = Callable[[StdioServerParameters], AbstractAsyncContextManager[tuple[AnyClient, str]]]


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


async def check(connect: Connect, expected: str) -> None:
    tm, workspace = sys.argv[1:]
    for scenario, flags in [(workbench, []), (workspace_tools, ["--tools"])]:
        server = StdioServerParameters(command=tm, args=["-C", workspace, "mcp", *flags])
        async with connect(server) as (client, revision):
            assert revision == expected, revision
            await scenario(client)
        print(f"mcp {version('mcp')} on {revision}: {scenario.__name__} passed")
