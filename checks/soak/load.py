"""What clients do to the server. Each action checks its replies; `mark` is new in each round."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any
from uuid import uuid4

import outside

# Only a fault takes this long.
PATIENCE = 120
WORKSPACE = Path(__file__).parent / "workspace"
CHARGED_USER = "reader"


@dataclass
class Client:
    port: int
    token: str
    sent: list[str] = field(default_factory=list)

    @contextmanager
    def send(self, route: str, body: object = None, **headers: str) -> Iterator[HTTPConnection]:
        method, path = route.split()
        headers = {name.replace("_", "-"): value for name, value in headers.items()} | {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        self.sent.append(route)
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            yield connection

    @contextmanager
    def open(
        self, route: str, body: object = None, status: int = 200, **headers: str
    ) -> Iterator[HTTPResponse]:
        with self.send(route, body, **headers) as connection, connection.getresponse() as response:
            assert response.status == status, (route, response.status, response.read())
            yield response

    def text(self, route: str, body: object = None, status: int = 200, **headers: str) -> str:
        with self.open(route, body, status, **headers) as response:
            return response.read().decode()

    def api(self, route: str, body: object = None, status: int = 200) -> Any:
        return json.loads(self.text(route.replace(" ", " /api/v1"), body, status))


def invoice(mark: str) -> dict[str, object]:
    return {"id": mark, "total": 42, "owed": True}


def tool_by_rest(client: Client, mark: str) -> None:
    reply = client.api("POST /tools/getInvoice/runs", {"args": {"id": mark}, "userId": mark})
    assert reply["result"] == invoice(mark), reply
    assert client.api(f"GET /runs/{reply['debugId']}")["runStatus"] == "success"
    assert mark in client.text(f"GET /runs/{reply['debugId']}")


def tool_by_older_mcp(client: Client, mark: str) -> None:
    about = {"name": "soak", "version": "0"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": about}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    with client.open("POST /mcp/tools", request) as response:
        session = response.headers["Mcp-Session-Id"]
    headers = {"mcp_protocol_version": "2025-11-25", "mcp_session_id": session}
    call = {"name": "getInvoice", "arguments": {"id": mark}}
    request |= {"method": "tools/call", "params": call}
    # The stream of changes is dropped, and the session is never ended.
    with client.open("GET /mcp/tools", None, 200, **headers):
        reply = json.loads(client.text("POST /mcp/tools", request, 200, **headers))
    assert reply["result"]["structuredContent"] == invoice(mark), reply


def tool_by_newest_mcp(client: Client, mark: str) -> None:
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": {"name": "soak", "version": "0"},
    }
    arguments = {"tool": "getInvoice", "args": {"id": mark}}
    call = {"name": "test_tool", "arguments": arguments, "_meta": meta}
    text = client.text(
        "POST /mcp",
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
        mcp_protocol_version="2026-07-28",
        mcp_method="tools/call",
        mcp_name="test_tool",
    )
    assert json.loads(text)["result"]["structuredContent"]["result"] == invoice(mark), text


def tool_of_another_server(client: Client, mark: str) -> None:
    reply = client.api("POST /tools/other__echo/runs", {"args": {"text": mark}})
    assert reply["result"] == {"text": mark}, reply


def agent_run(client: Client, mark: str) -> None:
    reply = client.api("POST /agents/clerk/runs", {"input": mark, "userId": CHARGED_USER})
    assert json.loads(reply["answer"]) == invoice(mark), reply


def chat_in_the_console(client: Client, mark: str) -> None:
    route = "POST /console/agents/clerk/chat"
    events = client.text(route, {"input": mark}, idempotency_key=uuid4().hex)
    last = json.loads(events.rsplit("data: ", 1)[1])
    answer = client.api(f"GET /runs/{last['debugId']}")["answer"]
    assert json.loads(answer) == invoice(mark), events


def agent_run_that_is_left(client: Client, mark: str) -> None:
    with client.send("POST /api/v1/agents/clerk/runs", {"input": "stall", "userId": mark}):
        assert outside.stalled.acquire(timeout=PATIENCE), "The run did not reach the model."


def suite(client: Client, _: str) -> None:
    reply = client.api("POST /test-runs", {"mode": "live"})
    assert (reply["passed"], reply["failed"]) == (1, 0), reply


def save_that_is_followed(client: Client, mark: str) -> None:
    with (
        client.open("GET /console/changes"),
        client.open("GET /api/v1/events/stream?kinds=agent") as events,
    ):
        assert events.readline() == b"event: ready\n"
        key = client.api("POST /agents", {"name": mark})["agent"]["key"]
        assert any(key.encode() in line for line in events), "The stream ended."
    client.api(f"DELETE /agents/{key}")


def sync(client: Client, mark: str) -> None:
    paths = (path for path in WORKSPACE.rglob("*") if path.is_file())
    files = {str(path.relative_to(WORKSPACE)): path.read_text() for path in paths}
    files["tools/newest.yaml"] = f"description: Name the revision\nhandler: return '{mark}'"
    client.api("POST /revisions", {"files": files})
    assert client.api("POST /tools/newest/runs", {})["result"] == mark


def pages(client: Client, _: str) -> None:
    for page in ("/runs", "/agents", "/tools", "/usage", "/tests"):
        assert "</html>" in client.text(f"GET {page}"), page
    assert "tm_runs_in_flight" in client.text("GET /metrics")


def failing_runs(client: Client, _: str) -> None:
    for tool, args, cause in (
        ("getInvoice", {"id": "broken"}, "500"),
        ("getSlowly", {}, "timed out"),
        ("hoard", {}, "memory"),
    ):
        reply = client.api(f"POST /tools/{tool}/runs", {"args": args}, 422)
        assert cause in reply["error"], reply


def bad_requests(client: Client, mark: str) -> None:
    replace(client, token=mark).api("GET /me", None, 401)
    client.api(f"GET /{mark}", None, 404)
    client.api(f"POST /tools/{mark}/runs", {}, 404)
    client.api("POST /agents", [mark], 400)
    client.api("POST /agents", {"name": "x" * 100_000}, 413)
    with client.send("POST /api/v1/agents", None, content_length="100"):
        pass
    with socket.create_connection(("127.0.0.1", client.port)) as half_a_request:
        half_a_request.sendall(b"GET /heal")


ACTIONS: list[Callable[[Client, str], None]] = [
    tool_by_rest,
    tool_by_older_mcp,
    tool_by_newest_mcp,
    tool_of_another_server,
    agent_run,
    chat_in_the_console,
    agent_run_that_is_left,
    suite,
    save_that_is_followed,
    sync,
    pages,
    failing_runs,
    bad_requests,
]
