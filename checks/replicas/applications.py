"""An application's stream, conversation and retries go on at the other replica."""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import PATIENCE, Json, Replica, new_database, two_replicas, wait_until

writes: list[str] = []
held: list[str] = []
release = threading.Event()


class Api(BaseHTTPRequestHandler):
    """It counts each POST, and holds each GET until it is released."""

    def do_POST(self) -> None:
        writes.append(self.path)
        self.answer()

    def do_GET(self) -> None:
        held.append(self.path)
        release.wait()
        self.answer()

    def answer(self) -> None:
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def publish(replica: Replica, port: int) -> None:
    files = {}
    for name, method in (("send", "POST"), ("wait", "GET")):
        request = f"{{method: {method}, url: 'http://127.0.0.1:{port}/', timeout: 5m}}"
        files[f"tools/{name}.yaml"] = f"description: Ask.\nrequest: {request}\n"
    code = "await ctx.call('send', {}); await ctx.call('wait', {}); return 'Done.'"
    files["agents/job.md"] = f'---\ntools: [send, wait]\nhandler: "{code}"\n---\n'
    replica.publish(files)


def send(replica: Replica, route: str, body: Json | None, headers: Json) -> HTTPConnection:
    connection = HTTPConnection("127.0.0.1", replica.port, timeout=PATIENCE)
    method, path = route.split()
    headers = {"Authorization": f"Bearer {token}", **headers}
    connection.request(method, path, json.dumps(body) if body else None, headers)
    return connection


def events(response: HTTPResponse) -> Iterator[Json]:
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def chat(agent: str, *texts: str) -> Json:
    roles = ("user", "assistant")
    messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"model": agent, "user": "ada", "messages": messages}


def conversation(one: Replica, other: Replica) -> None:
    with send(one, CHAT, chat("clerk", "INV-7"), {}).getresponse() as first:
        answer = json.load(first)["choices"][0]["message"]["content"]
    with send(other, CHAT, chat("clerk", "INV-7", answer, "INV-8"), {}).getresponse() as second:
        trace = one.must("GET", f"/runs/{second.headers['X-Debug-Id']}")
    assert trace["previousId"] == first.headers["X-Debug-Id"], trace


def picked_up_stream(one: Replica, other: Replica) -> None:
    with send(one, RUN, {"input": "Go", "stream": True}, {}).getresponse() as response:
        run = next(events(response))["debugId"]
    route = f"GET /api/v1/runs/{run}/events"
    with send(other, route, None, {"Last-Event-ID": "1"}).getresponse() as response:
        rest = events(response)
        assert [next(rest)["tool"] for _ in range(3)] == ["send", "send", "wait"]
        release.set()
        assert [event["type"] for event in rest] == ["tool_result", "text", "done"]


def one_key(one: Replica, other: Replica) -> None:
    def ask(replica: Replica) -> str:
        connection = send(replica, RUN, {"input": "Go"}, {"Idempotency-Key": "k"})
        with connection.getresponse() as response:
            assert response.status == 200
            return str(json.load(response)["debugId"])

    release.set()
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(ask, [one, other] * 8))) == 1


def retry_after_crash(one: Replica, other: Replica) -> None:
    first = send(one, CHAT, chat("job", "Go"), {})
    wait_until("the run has written", lambda: held)
    one.kill()
    first.close()
    with send(other, CHAT, chat("job", "Go"), {}).getresponse() as response:
        assert response.status == 400 and "had made a write" in response.read().decode()


CHAT, RUN = "POST /v1/chat/completions", "POST /api/v1/agents/job/runs"
api = ThreadingHTTPServer(("127.0.0.1", 0), Api)
threading.Thread(target=api.serve_forever, daemon=True).start()
with two_replicas(new_database("applications")) as (first, second):
    publish(first, api.server_port)
    fields = {"name": "web", "role": "app", "runs": ["*"]}
    token: str = first.must("POST", "/tokens", fields)["token"]
    conversation(first, second)
    for scenario in (picked_up_stream, one_key, retry_after_crash):
        release.clear()
        writes.clear()
        held.clear()
        scenario(first, second)
        assert len(writes) == 1, writes
        print(f"{scenario.__name__} holds, with one write")
