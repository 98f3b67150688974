"""A scripted model on Chat Completions. It makes the calls that the user lists, one in each turn.

As a program, it prints its address and serves until it is stopped.
"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from suite import ANSWER, Json


class Model(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # The tools' results in each conversation that has ended, by the name of its case.
        self.results: dict[str, list[str]] = {}

    def reply(self, messages: list[Json]) -> Json:
        script = json.loads(next(it["content"] for it in messages if it["role"] == "user"))
        results = [it["content"] for it in messages if it["role"] == "tool"]
        if len(results) == len(script["calls"]):
            self.results[script["case"]] = results
            return {"message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
        call = script["calls"][len(results)]
        function = {"name": call["tool"], "arguments": json.dumps(call["args"])}
        calls = [{"id": f"call_{len(results)}", "type": "function", "function": function}]
        message = {"role": "assistant", "tool_calls": calls}
        return {"message": message, "finish_reason": "tool_calls"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    # Otherwise each body waits 40 ms for its headers to be acknowledged.
    disable_nagle_algorithm = True
    server: Model

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choice = self.server.reply(request["messages"])
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        body = json.dumps({"choices": [choice], "usage": usage}).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    model = Model()
    print(model.url, flush=True)
    model.serve_forever()
