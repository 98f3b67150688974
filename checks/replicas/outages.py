"""Nothing acknowledged is lost when a replica is killed or the database restarts."""

from collections import Counter
from contextlib import ExitStack

from cluster import (
    Json,
    Process,
    Replica,
    control_postgres,
    new_database,
    tm,
    two_replicas,
    wait_until,
)
from load import Acknowledged, Load


def break_things(load: Load, first: Replica, second: Replica) -> None:
    load.wait_for_service(first, second)
    assert not load.failures, Counter(load.failures)
    for victim, survivor in [(first, second), (second, first)]:
        victim.kill()
        load.wait_for_service(survivor)
        victim.start()
        victim.wait_until_listening()
        load.wait_for_service(first, second)
    assert set(load.failures) == {"no connection"}, Counter(load.failures)
    for mode in ["fast", "immediate", "immediate"]:
        control_postgres("stop", "--mode", mode)
        load.wait_for_failures()
        control_postgres("start")
        load.wait_for_service(first, second)


def check_kept(replica: Replica, acknowledged: list[Acknowledged], log: list[Json]) -> None:
    ledger = {it["key"]: it for it in replica.must("GET", "/usage?by=user")["rows"]}
    logged = Counter((it["kind"], it.get("debugId") or it.get("agentKey")) for it in log)
    for it in acknowledged:
        if it.kind == "save":
            key = it.reply["agent"]["agentId"]
            assert replica.must("GET", f"/agents/{key}")["agent"] == it.reply["agent"], it
            assert logged["agent", key] == 1, it
            continue
        debug_id = it.reply["debugId"]
        run = replica.must("GET", f"/runs/{debug_id}")
        assert (run["runStatus"], run["userId"]) == ("success", it.mark), run
        assert logged["tool", debug_id] == 1, it
        if it.kind == "agent":
            assert logged["run", debug_id] == 1, it
            # The mock counts 15 tokens a call, and a run makes two calls.
            row = ledger.get(it.mark)
            assert row and (row["runs"], row["usage"]["total_tokens"]) == (1, 30), (it, row)


def check_follower(name: str, follower: Process, expected: list[Json]) -> None:
    last = expected[-1]["cursor"]
    wait_until(
        f"{name} has caught up", lambda: any(it["cursor"] == last for it in follower.lines())
    )
    assert follower.lines() == expected, f"{name} has a gap or a repeat."
    print(f"{name}: {len(expected)} events, each once and in order")


def main(stack: ExitStack) -> None:
    database = new_database("outages")
    first, second = stack.enter_context(two_replicas(database))
    followers = {}
    for place, variables in [("a replica", first.as_remote()), ("the database", database)]:
        for words in [["monitor"], ["logs", "-f"]]:
            follower = Process(variables, *words, "--after", "0", "--json")
            stack.callback(follower.kill)
            followers[f"tm {' '.join(words)} on {place}"] = follower
    load = Load((first, second))
    # A follower that cannot reach the log at its start gives up, as it should.
    wait_until("all follow", lambda: all(it.lines() for it in followers.values()))
    break_things(load, first, second)
    load.stop()
    print("Acknowledged:", dict(Counter(it.kind for it in load.acknowledged)))
    print("Not acknowledged:", dict(Counter(load.failures)))
    assert not load.surprises, load.surprises[:5]

    log = tm(database, "logs", "--after", "0")["events"]
    check_kept(second, load.acknowledged, log)
    calls = [it for it in log if it["kind"] == "tool"]
    for name, follower in followers.items():
        check_follower(name, follower, calls if "monitor" in name else log)


with ExitStack() as cleanups:
    main(cleanups)
