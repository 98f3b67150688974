"""A scripted model that speaks the wire formats of Codex, Gemini CLI and OpenCode."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mcp_client import Json

ANSWER = "The walrus has landed."
# Each reply's tokens. The cached ones are part of the prompt, and thinking of the completion.
PROMPT, CACHED, COMPLETION, THINKING = 100, 40, 30, 10


@dataclass
class Call:
    name: str
    args: Json = field(default_factory=dict)
    is_ours: bool = True


@dataclass
class Request:
    """What arrived, whatever its format."""

    key: str
    model: str
    effort: object
    system: str
    user: str
    results: list[str]
    body: Json


def texts(value: object) -> str:
    if isinstance(value, dict):
        return texts(value.get("text") or value.get("content") or value.get("parts"))
    if isinstance(value, list):
        return "\n".join(texts(item) for item in value)
    return value if isinstance(value, str) else ""


def said_by(messages: list[Json], *roles: str) -> str:
    return texts([it for it in messages if it.get("role") in roles])


def read_responses(key: str, _path: str, body: Json) -> Request:
    items = body["input"]
    return Request(
        key,
        body["model"],
        body.get("reasoning", {}).get("effort"),
        body.get("instructions", "") + said_by(items, "developer"),
        said_by(items, "user"),
        [texts(it["output"]) for it in items if it.get("type") == "function_call_output"],
        body,
    )


def write_responses(call: Call | None, call_id: str) -> list[Json]:
    item: Json = {"type": "message", "role": "assistant", "id": call_id}
    item["content"] = [{"type": "output_text", "text": ANSWER}]
    if call:
        item = {"type": "function_call", "call_id": call_id, "name": call.name}
        item["arguments"] = json.dumps(call.args)
        if call.is_ours:
            item["namespace"] = "mcp__tm"
    usage = {
        "input_tokens": PROMPT,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": COMPLETION,
        "output_tokens_details": {"reasoning_tokens": THINKING},
        "total_tokens": PROMPT + COMPLETION,
    }
    return [
        {"type": "response.created", "response": {"id": call_id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": call_id, "usage": usage}},
    ]


def read_gemini(key: str, path: str, body: Json) -> Request:
    parts = [part for content in body["contents"] for part in content["parts"]]
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    return Request(
        key,
        path.split("/models/")[1].split(":")[0],
        (thinking.get("thinkingLevel") or "").lower() or thinking.get("thinkingBudget"),
        texts(body.get("systemInstruction")),
        said_by(body["contents"], "user"),
        [json.dumps(it["functionResponse"]) for it in parts if "functionResponse" in it],
        body,
    )


def write_gemini(call: Call | None, _call_id: str) -> list[Json]:
    part: Json = {"text": ANSWER}
    if call:
        name = f"mcp_tm_{call.name}" if call.is_ours else call.name
        part = {"functionCall": {"name": name, "args": call.args}}
    usage = {
        "promptTokenCount": PROMPT,
        "cachedContentTokenCount": CACHED,
        "candidatesTokenCount": COMPLETION - THINKING,
        "thoughtsTokenCount": THINKING,
        "totalTokenCount": PROMPT + COMPLETION,
    }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage}]


def read_chat(key: str, _path: str, body: Json) -> Request:
    messages = body["messages"]
    return Request(
        key,
        body["model"],
        body.get("reasoning_effort"),
        said_by(messages, "system"),
        said_by(messages, "user"),
        [texts(it) for it in messages if it["role"] == "tool"],
        body,
    )


def write_chat(call: Call | None, call_id: str) -> list[Json]:
    delta: Json = {"content": ANSWER}
    if call:
        name = f"tm_{call.name}" if call.is_ours else call.name
        function = {"name": name, "arguments": json.dumps(call.args)}
        delta = {"tool_calls": [{"index": 0, "id": call_id, "function": function}]}
    usage = {
        "prompt_tokens": PROMPT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
        "completion_tokens": COMPLETION,
        "completion_tokens_details": {"reasoning_tokens": THINKING},
    }
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if call else "stop"}
    return [{"choices": [choice], "usage": usage}]


FORMATS = {
    "/responses": (read_responses, write_responses),
    ":streamGenerateContent": (read_gemini, write_gemini),
    "/chat/completions": (read_chat, write_chat),
}


class MockModel(ThreadingHTTPServer):
    """Makes the calls of its script, one a turn, and then answers."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script: list[Call] = []
        self.refusal: str | None = None
        # Only the turns of the conversation: a request for a title has no tools.
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, *script: Call, refusal: str | None = None) -> None:
        self.script, self.refusal, self.requests = list(script), refusal, []


class Handler(BaseHTTPRequestHandler):
    server: MockModel

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        codec = next((it for end, it in FORMATS.items() if end in self.path), None)
        if codec is None or self.server.refusal:
            error = {"code": 400, "message": self.server.refusal or "no such path"}
            self.reply(400, "application/json", json.dumps({"error": error}))
            return
        read, write = codec
        key = self.headers["x-goog-api-key"] or self.headers["authorization"] or ""
        request = read(key.removeprefix("Bearer "), self.path, json.loads(body))
        turn = len(request.results)
        call = None
        if request.body.get("tools"):
            self.server.requests.append(request)
            call = next(iter(self.server.script[turn:]), None)
        events = "".join(f"data: {json.dumps(it)}\n\n" for it in write(call, f"call_{turn}"))
        self.reply(200, "text/event-stream", events)

    def reply(self, status: int, content_type: str, text: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_args: object) -> None:
        pass
