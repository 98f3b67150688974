"""An API behind a slow network, so that a kill finds requests on their way there and back."""

import random
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

from cluster import PATIENCE, wait_until


class SlowApi(ThreadingHTTPServer):
    """Its logs hold paths. A request is lost if its sender goes before it has arrived."""

    request_queue_size = 512

    def __init__(self, is_allowed: Callable[[str], bool] = lambda path: True) -> None:
        super().__init__(("127.0.0.1", 0), Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.is_allowed = is_allowed
        self.sent: list[str] = []
        self.arrived: list[str] = []
        # Those whose sender went before the response, whether they had arrived or not.
        self.cut: list[str] = []
        self.forbidden: list[str] = []
        self.connections: set[object] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        self.connections.discard(request)

    def settle(self) -> None:
        """Waits until the logs have the fate of every request that was sent before now."""
        # Connections are accepted in order, so none is left in the kernel's queue after this one.
        probe = HTTPConnection("127.0.0.1", self.server_port, timeout=PATIENCE)
        probe.request("HEAD", "/")
        probe.getresponse().close()
        earlier = self.connections.copy()
        wait_until("earlier requests have ended", lambda: not earlier & self.connections.copy())

    def repeats(self) -> Counter[str]:
        """How often each path was sent after its first time."""
        return Counter(self.sent) - Counter(set(self.sent))


class Request(BaseHTTPRequestHandler):
    server: SlowApi
    connection: socket.socket

    def do_GET(self) -> None:
        api, path = self.server, unquote(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        api.sent.append(path)
        if not api.is_allowed(path):
            api.forbidden.append(path)
        chance = random.Random(path)
        time.sleep(chance.uniform(0.05, 0.4))
        if not self.has_sender_gone():
            api.arrived.append(path)
            time.sleep(chance.uniform(0.05, 0.4))
        if self.has_sender_gone():
            api.cut.append(path)
        else:
            self.do_HEAD()

    do_POST = do_GET

    def do_HEAD(self) -> None:
        self.send_response(204)
        self.end_headers()

    def has_sender_gone(self) -> bool:
        # The request has been read, so only the connection's end is left to read.
        return bool(select.select([self.connection], [], [], 0)[0])

    def log_message(self, format: str, *args: object) -> None:
        pass
