"""A store that moves from SQLite to PostgreSQL and back gives the same answers."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from cluster import WORKSPACE, Json, Replica, Variables, new_database, tm

QUESTIONS = [
    "agents list --all",
    "agents show keeper",
    "agents history keeper",
    "approvals list --all",
    "runs",
    "usage --by user",
    "usage --by model",
    "usage --by day",
    "token list --all",
    "revisions",
    "logs --after 0",
]


def fill() -> tuple[str, list[str]]:
    """Returns a token, and the ids of the runs."""
    token = tm({}, "token", "create", "check", "--role", "admin")["token"]
    with ExitStack() as stack:
        server = Replica({})
        stack.callback(server.kill)
        server.wait_until_listening()
        server.token = token
        awkward = "Naïve 'quotes', \\ and \U0001f600\n"
        changes: list[tuple[str, Json]] = [
            ("/agents", {"name": "Keeper", "toolNames": ["getInvoice"]}),
            ("/agents", {"agentId": "keeper", "description": awkward}),
            ("/agents/keeper/prompt", {"systemPrompt": awkward}),
            ("/sandbox/agents", {"key": "trial", "name": "Trial", "systemPrompt": "Try."}),
            ("/tokens", {"name": "gone", "role": "viewer", "expiresIn": "90d"}),
        ]
        for path, body in changes:
            server.must("POST", path, body)
        server.must("DELETE", "/tokens/gone")
        runs = [
            server.must("POST", "/agents/keeper/runs", {"input": "INV-7", "userId": 2**70}),
            server.must("POST", "/agents/clerk/runs", {"input": "INV-8", "userId": "Zoë"}),
            server.must("POST", "/agents/trial/runs", {"input": awkward + "\0"}),
            server.must("POST", "/tools/getInvoice/runs", {"args": {"id": "INV-9"}}),
        ]
    return token, [it["debugId"] for it in runs]


def answers(variables: Variables, folder: Path, runs: list[str]) -> dict[str, Json]:
    questions = QUESTIONS + [f"inspect {it}" for it in runs]
    replies = {it: tm(variables, *it.split(), folder=folder) for it in questions}
    return {question: reply | {"timestamp": None} for question, reply in replies.items()}


def assert_same(found: dict[str, Json], expected: dict[str, Json]) -> None:
    for question, reply in expected.items():
        assert reply.get("count") != 0 and reply.get("rows") != [], f"`tm {question}` is empty."
        assert found[question] == reply, (question, found[question], reply)


def main() -> None:
    scratch = Path(tempfile.mkdtemp())
    second_home = Path(shutil.copytree(WORKSPACE, scratch / "workspace"))
    there, back = str(scratch / "there"), str(scratch / "back")
    token, runs = fill()
    expected = answers({}, WORKSPACE, runs)

    database = new_database("moving")
    tm({}, "store", "export", there)
    tm(database, "store", "import", there)
    assert_same(answers(database, second_home, runs), expected)
    tm(database, "store", "export", back)
    tm({}, "store", "import", back, folder=second_home)
    assert_same(answers({}, second_home, runs), expected)

    # The old token works, and new rows do not collide with those that moved.
    with ExitStack() as stack:
        server = Replica(database)
        stack.callback(server.kill)
        server.wait_until_listening()
        server.token = token
        server.must("POST", "/agents", {"agentId": "keeper", "description": "Moved"})
        run = server.must("POST", "/agents/keeper/runs", {"input": "INV-7"})
        server.must("GET", f"/runs/{run['debugId']}")
    print(f"{len(expected)} commands answer alike on SQLite, on PostgreSQL and on SQLite again")


main()
