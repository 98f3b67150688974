"""Databases, replicas and commands for the scenarios. `run` sets the variables."""

import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Variables = dict[str, str]

WORKSPACE = Path(os.environ["WORKSPACE"])
# Only a fault takes this long.
PATIENCE = 120


def wait_until(what: str, is_so: Callable[[], object], pause: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(pause)


def sql(statement: str) -> str:
    psql = [f"{os.environ['POSTGRES_BIN']}/psql", "--no-align", "--tuples-only"]
    words = [*psql, "--command", statement, os.environ["POSTGRES_URL"]]
    return subprocess.check_output(words, text=True).strip()


def new_database(name: str) -> Variables:
    sql(f"CREATE DATABASE {name}")
    return {"TM_DATABASE_URL": os.environ["POSTGRES_URL"].removesuffix("postgres") + name}


def control_postgres(*words: str) -> None:
    subprocess.run([os.environ["POSTGRES_CONTROL"], *words], check=True)


def command(*words: str, folder: Path = WORKSPACE) -> list[str]:
    return [os.environ["TM"], "-C", str(folder), *words]


def tm(variables: Variables, *words: str, folder: Path = WORKSPACE) -> Json:
    done = subprocess.run(
        command(*words, "--json", folder=folder),
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done
    reply: Json = json.loads(done.stdout)
    return reply


class Process:
    """A command in the background, whose output is kept in files."""

    def __init__(self, variables: Variables, *words: str) -> None:
        folder = Path(tempfile.mkdtemp())
        self.stdout, self.stderr = folder / "stdout", folder / "stderr"
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self.child = subprocess.Popen(
                command(*words), env=variables, stdout=stdout, stderr=stderr
            )

    def assert_alive(self) -> None:
        assert self.child.poll() is None, f"{self.child.args!r} ended: {self.stderr.read_text()}"

    def lines(self) -> list[Json]:
        self.assert_alive()
        return [json.loads(line) for line in self.stdout.read_text().split("\n")[:-1]]

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Replica:
    def __init__(self, database: Variables) -> None:
        self.database, self.port, self.token = database, 0, ""
        self.start()

    def start(self) -> None:
        """On the port that it had before, if any."""
        self.process = Process(self.database, "serve", "--listen", f"127.0.0.1:{self.port}")

    def wait_until_listening(self) -> None:
        def find_port() -> bool:
            self.process.assert_alive()
            found = re.search(r"Listening on \S+:(\d+)\n", self.process.stderr.read_text())
            self.port = int(found[1]) if found else self.port
            return bool(found)

        wait_until("a replica listens", find_port)

    def kill(self) -> None:
        self.process.kill()

    def as_remote(self) -> Variables:
        return {"TM_SERVER": f"http://127.0.0.1:{self.port}", "TM_TOKEN": self.token}

    def publish(self, additions: dict[str, str]) -> None:
        """Publishes the workspace, with each text added to the end of its file."""
        folder = Path(shutil.copytree(WORKSPACE, tempfile.mkdtemp(), dirs_exist_ok=True))
        for path, text in additions.items():
            (folder / path).parent.mkdir(exist_ok=True)
            with (folder / path).open("a") as file:
                file.write(text)
        assert tm(self.as_remote(), "sync", folder=folder)["published"]

    def send(self, method: str, path: str, body: str | None, headers: Json) -> HTTPResponse:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request(method, path, body, {**headers, "Connection": "close"})
        return connection.getresponse()

    def open(
        self, method: str, path: str, body: Json | None = None, token: str = ""
    ) -> HTTPResponse:
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return self.send(method, f"/api/v1{path}", json.dumps(body) if body else None, headers)

    def ask(
        self, method: str, path: str, body: Json | None = None, token: str = ""
    ) -> tuple[int, Json]:
        with self.open(method, path, body, token) as response:
            return response.status, json.load(response)

    def must(self, method: str, path: str, body: Json | None = None) -> Json:
        status, reply = self.ask(method, path, body)
        assert status == 200, (method, path, reply)
        return reply


def persist(
    replicas: Sequence[Replica], request: Callable[[Replica], HTTPResponse]
) -> tuple[int, Json]:
    """Tries each replica in turn, as a client does through an outage, until one answers."""
    deadline, turns = time.monotonic() + PATIENCE, itertools.cycle(replicas)
    while time.monotonic() < deadline:
        with suppress(OSError, HTTPException), request(next(turns)) as response:
            if response.status != 503:
                return response.status, json.load(response)
        time.sleep(0.2)
    raise AssertionError("No replica answered.")


def read(replicas: Sequence[Replica], path: str) -> Json:
    status, reply = persist(replicas, lambda it: it.open("GET", path))
    assert status == 200, (path, reply)
    return reply


@contextmanager
def two_replicas(database: Variables) -> Iterator[tuple[Replica, Replica]]:
    """They start together, so both try to make the tables and to publish the first revision."""
    with ExitStack() as stack:
        first, second = Replica(database), Replica(database)
        stack.callback(first.kill)
        stack.callback(second.kill)
        first.wait_until_listening()
        second.wait_until_listening()
        first.token = second.token = tm(database, "token", "create", "check", "--role", "admin")[
            "token"
        ]
        assert first.must("GET", "/revisions")["count"] == 1
        yield first, second
