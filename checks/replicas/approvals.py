"""Tasks that wait for a person make each write once, through kills and database outages."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import orders
from cluster import Json, Replica, control_postgres, new_database, read, two_replicas, wait_until
from orders import GUARDED, WRITES, Person, Sender, order_of, path_asked, path_of
from slow_api import SlowApi

RUNS, REJECTED, UNDECIDED = 200, 25, 5
# A process that has not reached the database for 10 seconds loses its runs.
SHORT_OUTAGE, LONG_OUTAGE = 1, 13

Job = Callable[[], None]

chance = random.Random(7)
person = Person()
api = SlowApi(person.allows)
# For each kill, the requests that it cut off.
kills: list[list[str]] = []
# Those whose runs went on while their replica stayed down.
survived: list[str] = []


def kill(*victims: Replica, stays_down: bool = False) -> None:
    start = len(api.cut)
    for victim in victims:
        victim.kill()
    api.settle()
    cut = api.cut[start:]
    kills.append(cut)
    if stays_down:
        wait_until("the survivor has taken over", lambda: have_gone_on(cut), pause=0.5)
        survived.extend(cut)
    for victim in victims:
        victim.start()
    for victim in victims:
        victim.wait_until_listening()


def have_gone_on(cut: list[str]) -> bool:
    """A read is then sent again, and a write is put to a person."""
    asked = Counter(map(path_asked, person.pending("resend"))) + person.not_resent
    sent, cuts = Counter(api.sent), Counter(api.cut)
    return all(sent[path] + asked[path] > cuts[path] for path in cut)


def stop_database(mode: str, seconds: int) -> None:
    control_postgres("stop", "--mode", mode)
    time.sleep(seconds)
    control_postgres("start")


def after(seconds: float, job: Job) -> None:
    time.sleep(seconds)
    job()


def break_during(jobs: dict[int, Job], fault: Job) -> None:
    """The fault comes when a random number of these orders have made a request."""
    start, moment = len(api.sent), chance.randint(len(jobs) // 3, len(jobs) * 3 // 4)
    with ThreadPoolExecutor(len(jobs)) as pool:
        results = pool.map(after, [chance.uniform(0, 2) for _ in jobs], jobs.values())
        wait_until(
            "runs are under way",
            lambda: len(jobs.keys() & map(order_of, api.sent[start:])) >= moment,
        )
        fault()
        list(results)
    person.decide_resends(api)


def all_runs() -> list[Json]:
    runs: list[Json] = read(person.replicas, "/runs?task=order&limit=1000")["runs"]
    return runs


def has_come_to_rest() -> bool:
    """Whether only the undecided orders are left, each of them at its guarded write."""
    person.decide_resends(api)
    runs = all_runs()
    for run in runs:
        if run["status"] in ("error", "cancelled"):
            error = read(person.replicas, f"/runs/{run['debugId']}")["error"]
            raise AssertionError(f"The run on {run['input']} failed: {error}")
    unfinished = {it["debugId"]: it["status"] for it in runs if it["status"] != "success"}
    return unfinished == {it["debugId"]: "waiting" for it in person.pending("call")}


def run_phase(name: str, jobs: dict[int, Job]) -> None:
    first, second = person.replicas
    faults: list[Job] = [
        *(partial(kill, it) for it in (first, second, first, second)),
        partial(kill, chance.choice(person.replicas), stays_down=True),
        partial(kill, first, second),
        partial(stop_database, "immediate", SHORT_OUTAGE),
        partial(stop_database, chance.choice(["fast", "immediate"]), LONG_OUTAGE),
    ]
    chance.shuffle(faults)
    kills.clear()
    for at, fault in enumerate(faults):
        break_during(dict(list(jobs.items())[at :: len(faults)]), fault)
    wait_until("every run has ended or waits for a person", has_come_to_rest, pause=0.5)
    taken_over = {order_of(path) for cut in kills for path in cut}
    print(
        f"{name}: 2 outages and {len(kills)} kills, which cut off {[len(it) for it in kills]}",
        f"requests, so at least {len(taken_over)} runs were taken over",
    )
    assert sum(map(bool, kills)) > len(kills) / 2, "Too few kills hit a run."


def check_deliveries(sender: Sender) -> None:
    for order in range(RUNS):
        assert sender.post(order, order)["isRepeat"], order
    runs = all_runs()
    assert len(runs) == RUNS, len(runs)
    for run in runs:
        receipts = sender.receipts.pop(json.loads(run["input"])["order"])
        assert {it["debugId"] for it in receipts} == {run["debugId"]}, receipts
        assert sum(not it["isRepeat"] for it in receipts) <= 1, receipts
    print(f"{len(sender.tries)} tries of {RUNS} deliveries started {len(runs)} runs")


def check_writes() -> None:
    api.settle()
    assert not api.forbidden, f"These were sent with no approval: {api.forbidden}"
    due = [path_of(order, "reserve") for order in range(RUNS)]
    due += [path_of(order, GUARDED) for order, approve in person.decisions.items() if approve]
    due += [path_of(order, "report") for order in person.decisions]
    arrived = Counter(it for it in api.arrived if it.endswith(WRITES))
    assert not arrived - Counter(due), f"These arrived too often: {arrived - Counter(due)}"
    assert not Counter(due) - arrived, f"These never arrived: {Counter(due) - arrived}"
    # A repeat that the network lost is a fault too.
    repeats = Counter({it: n for it, n in api.repeats().items() if it.endswith(WRITES)})
    assert repeats <= person.resent, f"Nobody had these sent again: {repeats - person.resent}"
    resent, not_resent = person.resent.total(), person.not_resent.total()
    print(f"{len(due)} writes arrived once each")
    print(
        f"Of the writes in doubt, {resent} were lost and sent again, and {not_resent} had arrived"
    )
    assert resent and not_resent, "The kills did not leave both kinds of write in doubt."


def outcome(order: int, tool: str) -> str:
    if tool == GUARDED and not person.decisions[order]:
        return "rejected"
    return "in doubt" if person.not_resent[path_of(order, tool)] else "made"


def check_runs() -> None:
    runs = all_runs()
    for run in runs:
        order = json.loads(run["input"])["order"]
        assert run["status"] == ("success" if order in person.decisions else "waiting"), run
        if order in person.decisions:
            answer = json.loads(read(person.replicas, f"/runs/{run['debugId']}")["answer"])
            assert answer == {tool: outcome(order, tool) for tool in WRITES}, (run, answer)
    approvals = read(person.replicas, "/approvals?all=true&limit=10000")["approvals"]
    states = Counter(it["state"] for it in approvals if it["kind"] == "call")
    approved = RUNS - REJECTED - UNDECIDED
    assert states == {"approved": approved, "rejected": REJECTED, "pending": UNDECIDED}, states
    print("Calls:", dict(states), "Runs:", dict(Counter(it["status"] for it in runs)))


variables = {**new_database("approvals"), "HOOK_SECRET": orders.SECRET}
with two_replicas(variables) as person.replicas:
    person.replicas[0].publish(orders.files(api.url))
    sender = Sender(person.replicas)
    run_phase("Before the decisions", {it: partial(sender.deliver, it) for it in range(RUNS)})

    calls = {it["args"]["id"]: it for it in person.pending("call")}
    assert len(calls) == RUNS, len(calls)
    decided = chance.sample(range(RUNS), RUNS - UNDECIDED)
    rejected = chance.sample(decided, REJECTED)
    decisions: dict[int, Job] = {
        it: partial(person.decide_call, calls[it], it not in rejected) for it in decided
    }
    run_phase("After the decisions", decisions)
    assert survived, "The replicas that stayed down had no run to take over."

    check_deliveries(sender)
    check_writes()
    check_runs()
