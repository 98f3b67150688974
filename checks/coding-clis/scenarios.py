"""What must hold for every CLI. Arguments: tm, the folder of programs, a scratch folder, a CLI."""

import json
import subprocess
import sys
import time
from pathlib import Path

from bench import FILE_TEXT, Bench
from mock_model import ANSWER, CACHED, COMPLETION, PROMPT, THINKING, Call, Request
from users import CLIS, OWN_RULE, Cli, plant

# Each of these means something to one of the CLIs, or to a shell.
SYNTAX = '@private.txt {file:private.txt} {env:HOME} $HOME ${HOME} !`id` "quoted" \\ é'
PERSONA = f"You are the clerk. {SYNTAX}"
MESSAGE = f"/help --version {SYNTAX} @private"
LOOK_UP = Call("getInvoice", {"id": "INV-7"})
SELF_EDIT = Call("agents_save", {"agentId": "clerk", "description": "Changed"})
WRITE = "printenv PROBE > made.txt"


def unescaped(text: str) -> str:
    return text.replace("\\@", "@")


def assert_briefed(cli: Cli, request: Request, key: str) -> None:
    assert (request.key, request.model, request.effort) == (key, "mock-1", "low"), request
    assert PERSONA in unescaped(request.system), request.system
    assert cli.own_prompt in request.system, request.system
    assert OWN_RULE in request.system + request.user, request
    assert MESSAGE in unescaped(request.user), request.user
    assert FILE_TEXT not in json.dumps(request.body)


def runs_headless_at_a_gateway(bench: Bench, cli: Cli) -> None:
    bench.save("Clerk", provider="gateway", model="mock-1", customSystemPrompt=PERSONA)
    bench.model.play(LOOK_UP, Call("agents_save", {"name": "Helper"}), SELF_EDIT, cli.shell(WRITE))
    reply = bench.tm("test-chat", "clerk", MESSAGE)

    assert reply["answer"] == ANSWER, reply
    last = bench.model.requests[-1]
    assert_briefed(cli, last, "gateway-key-123")
    assert "overdue" in last.results[0], last.results
    assert "its own record" in last.results[2], last.results
    ours = [(it["tool"], it["status"]) for it in reply["toolCalls"] if ":" not in it["tool"]]
    saves = [("tm__agents_save", "success"), ("tm__agents_save", "error")]
    assert ours == [("getInvoice", "success"), *saves], reply
    assert bench.mcp.call("get_agent", agentKey="helper")["agent"]["name"] == "Helper"
    assert bench.mcp.call("get_agent", agentKey="clerk")["agent"]["version"] == 1
    assert "gateway-key-123" not in json.dumps(bench.tm("inspect", reply["debugId"]))

    turns = len(bench.model.requests)
    assert turns == 5, turns
    usage = {
        "prompt_tokens": turns * PROMPT,
        "completion_tokens": turns * COMPLETION,
        "total_tokens": turns * (PROMPT + COMPLETION),
        "cached_tokens": turns * CACHED,
        "thinking_tokens": turns * THINKING,
    }
    assert reply["usage"] == usage, reply
    ledger = bench.tm("usage", "--by", "agent")["rows"]
    assert [(it["key"], it["usage"]) for it in ledger] == [("clerk", usage)], ledger


def reports_a_refusal(bench: Bench, _cli: Cli) -> None:
    bench.model.play(refusal="That model has retired")
    reply = bench.tm("test-chat", "clerk", "Hello there", exit_code=1)
    assert "That model has retired" in reply["error"], reply


def takes_approved_options_and_long_texts(bench: Bench, cli: Cli) -> None:
    persona, message = ("You are thorough. " * 11_000).strip(), ("Read on. " * 23_000).strip()
    bench.save(
        "Builder",
        provider=cli.name,
        model=cli.own_model,
        customSystemPrompt=persona,
        accountProfileId="second",
        cliOptions=[cli.allow_writes],
        envVars={"PROBE": "it arrived"},
    )
    bench.model.play(cli.shell(WRITE))
    refused = bench.mcp.call("run_agent_test", agentKey="builder", input=message)
    assert refused["status"] == "error" and not bench.model.requests, refused
    [request] = bench.tm("approvals", "list")["approvals"]
    bench.tm("approvals", "approve", request["id"])
    reply = bench.mcp.call("run_agent_test", agentKey="builder", input=message)

    assert reply.get("answer") == ANSWER, reply.get("error")
    assert [it["status"] for it in reply["toolCalls"]] == ["success"], reply["toolCalls"]
    last = bench.model.requests[-1]
    assert last.key == "second-login-key", last.key
    assert persona in last.system + last.user and message in last.user
    made = bench.workspace / "made.txt"
    assert made.read_text() == "it arrived\n"
    made.unlink()


def opens_in_an_approved_session(bench: Bench, cli: Cli) -> None:
    bench.save("Host", provider=cli.name, model=cli.own_model, customSystemPrompt=PERSONA)
    bench.model.play(LOOK_UP)
    asked = bench.mcp.call("agents_spawn", agentId="host", prompt=MESSAGE)
    assert asked["state"] == "pending", asked
    session = asked["sessionId"]
    bench.tm("approvals", "approve", session)

    deadline, version, output = time.monotonic() + 120, 0, ""
    while ANSWER not in output:
        seen = bench.mcp.call("read_session", sessionId=session, after=version, waitSeconds=5)
        version, output = seen["version"], seen["output"]
        assert seen["state"] != "exited" and time.monotonic() < deadline, seen
    last = bench.model.requests[-1]
    assert_briefed(cli, last, "own-login-key")
    assert "overdue" in last.results[0], last.results
    assert bench.tm("sessions", "stop", session)["state"] == "exited"


def takes_the_printed_settings(bench: Bench, cli: Cli) -> None:
    """The user starts the CLI themselves, with what `tm mcp --print-config` gave."""
    home = bench.root / "configured"
    plant(home, bench.model.url, "own-login-key")
    snippet = bench.tm("mcp", "--tools", "--print-config", cli.name)["snippet"]
    settings = home / cli.settings_file
    if settings.suffix == ".toml":
        settings.write_text(settings.read_text() + snippet)
    else:
        lines = [it for it in settings.read_text().splitlines() if not it.strip().startswith("//")]
        settings.write_text(json.dumps(json.loads("".join(lines)) | json.loads(snippet)))
    bench.model.play()
    done = subprocess.run(
        cli.headless,
        cwd=home,
        env={**bench.env, "HOME": str(home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=180,
        check=False,
    )
    assert done.returncode == 0, done
    assert any("Look an invoice up" in json.dumps(it.body) for it in bench.model.requests), done


def check_real(bench: Bench, cli: Cli) -> None:
    gateway = {"base_url": bench.model.url + cli.base_path, "api_key": "{{ secrets.GATEWAY_KEY }}"}
    second = {"config_dir": str(bench.root / "second" / cli.login_folder)}
    bench.open(
        {"gateway": {"based_on": cli.name, **gateway}, cli.name: {"accounts": {"second": second}}}
    )
    for scenario in (
        runs_headless_at_a_gateway,
        reports_a_refusal,
        takes_approved_options_and_long_texts,
        opens_in_an_approved_session,
        takes_the_printed_settings,
    ):
        scenario(bench, cli)
        bench.assert_untouched()
        print(f"{cli.name} {scenario.__name__.replace('_', ' ')}")


def check_stand_in(bench: Bench) -> None:
    stand_in = bench.root / "stand-in"
    script = Path(__file__).with_name("stand_in.py")
    stand_in.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
    stand_in.chmod(0o755)
    bench.open({"claude": {"command": str(stand_in)}})
    bench.save("Clerk", provider="claude", model="mock-1", customSystemPrompt=PERSONA)
    reply = bench.tm("test-chat", "clerk", MESSAGE)

    seen = json.loads(reply["answer"])
    assert (seen["model"], seen["effort"]) == ("mock-1", "low"), seen
    assert PERSONA in seen["persona"], seen
    assert seen["prompt"] == "Message: " + MESSAGE.replace("@", "\\@"), seen
    assert "overdue" in json.dumps(seen["invoice"]), seen
    assert "its own record" in seen["selfEdit"]["error"], seen
    assert reply["usage"]["total_tokens"] == 130, reply


def main(tm: str, programs: str, scratch: str, name: str) -> None:
    bench = Bench(tm, programs, Path(scratch) / name)
    try:
        if name == "claude":
            check_stand_in(bench)
        else:
            check_real(bench, next(cli for cli in CLIS if cli.name == name))
    finally:
        bench.mcp.close()


main(*sys.argv[1:])
