"""Hooks for schemathesis. Random names mostly end at a 404, so half become names that exist."""

import json
import os
import random
import time
from collections import defaultdict
from functools import cache
from typing import Any

import requests
import schemathesis
from schemathesis import Case, HookContext, Response

CHANCE = random.Random(7)
STATUSES: defaultdict[str, set[int]] = defaultdict(set)
FILES = {"agents/clerk.md": "---\ntools: [echo]\n---\nYou answer."}
VALUES: dict[str, list[Any]] = {
    "tool": ["getInvoice", "echo", "refund"],
    "task": ["echo", "ask"],
    "provider": ["mock"],
    "providerName": ["mock"],
    "presetKey": ["default"],
    "modelPresetKey": ["default"],
    "toolNames": [["echo"], "get*"],
    "allowedToolNames": [["echo"], "get*"],
    "skillIds": [["refunds"]],
    "key": ["trial", "other_trial"],
    "kinds": ["tool,run", "agent"],
    "since": ["2020-01-01"],
    "until": ["9999-12-31"],
    "olderThan": ["30d"],
    "expiresIn": ["90d"],
    "filter": ["clerk"],
    "a": ["clerk"],
    "b": ["preset:default"],
    "repeat": [1, 2],
    "file": ["imported.md"],
    "expect": ["contains: Found"],
    "text": list(FILES.values()),
}


def ask(method: str, path: str, **body: Any) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    response = requests.request(
        method, f"{os.environ['URL']}/api/v1{path}", json=body, headers=headers
    )
    assert response.ok, response.text
    reply: dict[str, Any] = response.json()
    return reply


def new_agent() -> str:
    """One with two versions, so that there is something to compare and to roll back."""
    key: str = ask("POST", "/agents", name="Target", toolNames=["getInvoice"])["agent"]["agentId"]
    ask("POST", "/agents", agentId=key, description="Changed")
    return key


@cache
def agent_for(operation: str) -> str:
    return new_agent()


@cache
def first_revision() -> str:
    revision: str = ask("GET", "/revisions", limit=1000)["revisions"][-1]["revision"]
    return revision


def stop_sessions() -> None:
    """Only a few may be live at once."""
    for session in ask("GET", "/sessions")["sessions"]:
        ask("DELETE", f"/sessions/{session['sessionId']}")


def pending_session() -> str:
    stop_sessions()
    session: str = ask("POST", "/sessions", agentId="clerk")["sessionId"]
    return session


def running_session() -> str:
    session = pending_session()
    ask("POST", f"/approvals/{session}/decision", approve=True)
    for _ in range(600):
        if ask("GET", f"/sessions/{session}")["state"] == "running":
            return session
        time.sleep(0.05)
    raise AssertionError(f"The session {session} did not start.")


@cache
def ended_session() -> str:
    """For the operations that would wait minutes for a live one."""
    session = running_session()
    ask("DELETE", f"/sessions/{session}")
    return session


def waiting_run() -> dict[str, Any]:
    return ask("POST", "/agents/refunder/runs", input="INV-7", userId="ada")


def steer_continuation(case: Case[Any]) -> None:
    """Its run, its user and its decisions must fit each other. With no decision, it waits on."""
    run = waiting_run()
    decision = {"approvalId": run["approvals"][0], "approve": CHANCE.random() < 0.5}
    case.path_parameters["debugId"] = run["debugId"]
    decisions: list[Any] = CHANCE.choice([[decision], []])
    case.body = {"userId": "ada", "decisions": decisions}


def real_values(operation: str, name: str) -> list[Any]:
    """Some are made anew, since an earlier request may have used them up."""
    match operation, name:
        case "delete_agent" | "roll_back_agent", "agentKey":
            return [new_agent()]
        case "run_agent_test", "agentKey":
            return [agent_for(operation), "clerk", "refunder"]
        case _, "agentKey" | "agentId":
            return [agent_for(operation), agent_for(operation), "clerk"]
        case _, "debugId" if CHANCE.random() < 0.4:
            return [waiting_run()["debugId"]]
        case _, "debugId" | "previousId":
            return [ask("POST", "/agents/clerk/runs", input="INV-7")["debugId"]]
        case _, "approvalId":
            proposal = ask("POST", f"/agents/{new_agent()}/prompt", systemPrompt="Be brief.")
            question = ask("POST", "/tasks/ask/runs")
            return [proposal["versionId"], *question["approvals"], *waiting_run()["approvals"]]
        case "send_session_input", "sessionId":
            return [running_session()]
        case "stop_session", "sessionId":
            return [pending_session()]
        case _, "sessionId":
            return [ended_session()]
        case "get_role", "roleId":
            return [it["id"] for it in ask("GET", "/roles")["roles"]]
        case "create_token", "name":
            return [f"t{CHANCE.getrandbits(48)}"]
        case "score_run", "name":
            return ["quality"]
        case "revoke_token", "name":
            return [
                ask("POST", "/tokens", name=f"t{CHANCE.getrandbits(48)}", role="viewer")["name"]
            ]
        case "publish_revision", "files":
            return [FILES]
        case "roll_back_revision", "to":
            return ["1"]
    return VALUES.get(name, [])


def name_of(case: Case[Any]) -> str:
    name: str = case.operation.definition.raw["operationId"]
    return name


@schemathesis.hook
def before_call(context: HookContext, case: Case[Any], kwargs: dict[str, Any]) -> None:
    # Input that is invalid on purpose must stay so.
    if case.meta is None or case.meta.generation.mode.is_negative or CHANCE.random() < 0.4:
        return
    for arguments in (case.path_parameters, case.query, case.body):
        if isinstance(arguments, dict):
            for name in list(arguments):
                if values := real_values(name_of(case), name):
                    arguments[name] = CHANCE.choice(values)
    if name_of(case) == "continue_run" and CHANCE.random() < 0.7:
        steer_continuation(case)


@schemathesis.hook
def after_call(context: HookContext, case: Case[Any], response: Response) -> None:
    STATUSES[name_of(case)].add(response.status_code)
    # schemathesis reuses the ids in replies, and would wait for such a session's end.
    if name_of(case) in ("agents_spawn", "send_session_input"):
        stop_sessions()
    # The first revision has the tools, and the mock as its default preset.
    if name_of(case).endswith("_revision") and ask("GET", "/me")["revision"] != first_revision():
        ask("POST", "/revisions/rollback", to="1")
    with open("statuses.json", "w") as file:
        json.dump({name: sorted(codes) for name, codes in STATUSES.items()}, file)
