"""What is done through one replica holds in the very next request to the other."""

import json
import statistics
import time

from cluster import Replica, new_database, two_replicas

SAVES = 200


def revoked_token(one: Replica, other: Replica) -> None:
    token = one.must("POST", "/tokens", {"name": f"brief{one.port}", "role": "viewer"})
    assert other.ask("GET", "/me", token=token["token"])[0] == 200
    one.must("DELETE", f"/tokens/{token['name']}")
    assert other.ask("GET", "/me", token=token["token"])[0] == 401


def published_revision(one: Replica, other: Replica) -> None:
    route = "/tools/fresh/runs"
    assert other.ask("POST", route)[0] == 404
    one.publish({"tools/fresh.yaml": f"description: New.\nhandler: return {one.port}\n"})
    assert other.must("POST", route)["result"] == one.port
    one.must("POST", "/revisions/rollback")
    assert other.ask("POST", route)[0] == 404


def spent_budget(one: Replica, other: Replica) -> None:
    # One run takes 30 tokens.
    budgets = f"budgets: [{{scope: user, id: u{one.port}, period: month, tokens: 30}}]\n"
    one.publish({"tm.yaml": budgets})
    route, run = "/agents/clerk/runs", {"input": "INV-7", "userId": f"u{one.port}"}
    one.must("POST", route, run)
    status, reply = other.ask("POST", route, run)
    assert status == 422 and "is spent: 30 of 30" in reply["error"], reply
    other.must("POST", route, run | {"userId": "someone else"})


def measure_announcements(one: Replica, other: Replica) -> None:
    delays = []
    with other.open("GET", "/events/stream?kinds=agent") as stream:
        events = (json.loads(it[5:]) for it in stream if it.startswith(b"data:"))
        next(events)  # The stream says that it is ready.
        for number in range(SAVES):
            started = time.perf_counter()
            with one.open("POST", "/agents", {"name": f"timed{number}"}) as response:
                assert response.status == 200
            assert next(events)["agentKey"] == f"timed{number}"
            delays.append((time.perf_counter() - started) * 1000)
    median, high = statistics.median(delays), statistics.quantiles(delays, n=20)[-1]
    print(f"From sending a save to its event on the other replica, over {SAVES} saves:")
    print(f"  median {median:.1f} ms, 95th percentile {high:.1f} ms")


with two_replicas(new_database("as_one")) as (first, second):
    for scenario in (revoked_token, published_revision, spent_budget):
        scenario(first, second)
        scenario(second, first)
        print(f"{scenario.__name__} holds both ways")
    measure_announcements(first, second)
