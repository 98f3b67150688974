"""Clients that save agents and run tools and agents, and note what was acknowledged."""

import itertools
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.client import HTTPException

from cluster import Json, Replica, wait_until

KINDS = ("save", "tool", "agent")
CLIENTS_OF_A_KIND = 2


@dataclass
class Acknowledged:
    kind: str
    # Unique. It is the agent's name, or the user that the run is booked to.
    mark: str
    reply: Json


def request_for(kind: str, mark: str) -> tuple[str, Json]:
    if kind == "save":
        return "/agents", {"name": mark}
    if kind == "tool":
        return "/tools/getInvoice/runs", {"args": {"id": mark}, "userId": mark}
    return "/agents/clerk/runs", {"input": mark, "userId": mark}


class Load:
    def __init__(self, replicas: tuple[Replica, ...]) -> None:
        self.acknowledged: list[Acknowledged] = []
        self.failures: list[str] = []
        self.surprises: list[object] = []
        self.sources: list[tuple[Replica, str]] = []
        self.numbers = itertools.count()
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=self.work, args=(replica, kind), daemon=True)
            for replica in replicas
            for kind in KINDS * CLIENTS_OF_A_KIND
        ]
        for thread in self.threads:
            thread.start()

    def work(self, replica: Replica, kind: str) -> None:
        while not self.stopping.is_set():
            mark = f"m{next(self.numbers)}"
            try:
                status, reply = replica.ask("POST", *request_for(kind, mark))
            except (OSError, HTTPException):
                self.fail("no connection")
                continue
            if status == 200 and reply.get("stored") is not False:
                self.acknowledged.append(Acknowledged(kind, mark, reply))
                self.sources.append((replica, kind))
                continue
            # 422 is a run that the outage ended half way.
            if status not in (200, 503) and not (status == 422 and "debugId" in reply):
                self.surprises.append((kind, status, reply))
            self.fail("not stored" if status == 200 else str(status))

    def fail(self, how: str) -> None:
        self.failures.append(how)
        time.sleep(0.05)

    def wait_for_service(self, *replicas: Replica) -> None:
        """Until each has acknowledged more of each kind than can have been under way."""
        start = len(self.sources)

        def is_served() -> bool:
            counts = Counter(self.sources[start:])
            return all(counts[it, kind] >= 10 for it in replicas for kind in KINDS)

        wait_until("requests of every kind succeed", is_served)

    def wait_for_failures(self) -> None:
        start = len(self.failures)
        wait_until("requests fail", lambda: len(self.failures) > start + 20)

    def stop(self) -> None:
        assert all(it.is_alive() for it in self.threads), "A client crashed."
        self.stopping.set()
        for thread in self.threads:
            thread.join()
