"""A schedule starts each of its times at most once, and goes on through kills and a restart."""

import json
from collections import Counter
from collections.abc import Sequence

from cluster import Json, Replica, control_postgres, new_database, read, two_replicas, wait_until
from slow_api import SlowApi

EACH_SECOND = 'schedule: {cron: "* * * * * *"}\n'
# A write in doubt would stop the schedule until a person decided, so this one may be sent again.
TOOL = """
description: Report a time.
idempotent: true
parameters: {properties: {time: {type: string}}, required: [time]}
request: {method: POST, url: "URL/{{ args.time }}", timeout: 5m}
"""

api = SlowApi()


def files() -> dict[str, str]:
    return {
        "tools/report.yaml": TOOL.replace("URL", api.url),
        "tasks/slow.yaml": EACH_SECOND + 'tool: report\nargs: {time: "{{ event.scheduled_at }}"}\n',
        # A time is left out while the last run goes on, which could hide a second start.
        "tasks/quick.yaml": EACH_SECOND + "handler: return 1\n",
    }


def runs_of(replicas: Sequence[Replica], task: str) -> list[Json]:
    runs: list[Json] = read(replicas, f"/runs?task={task}&limit=1000")["runs"]
    return runs


def wait_for_more_runs(*replicas: Replica) -> None:
    goals = {task: len(runs_of(replicas, task)) + 4 for task in ("slow", "quick")}
    wait_until(
        "both schedules go on",
        lambda: all(len(runs_of(replicas, task)) >= goal for task, goal in goals.items()),
        pause=0.5,
    )


def kill_during_a_run(*victims: Replica) -> None:
    start = len(api.sent)
    wait_until("a run sends its write", lambda: len(api.sent) > start, pause=0.005)
    for victim in victims:
        victim.kill()


def restart(*victims: Replica) -> None:
    for victim in victims:
        victim.start()
        victim.wait_until_listening()


with two_replicas(new_database("schedules")) as (first, second):
    first.publish(files())
    wait_for_more_runs(first, second)
    for victim, survivor in [(first, second), (second, first)]:
        kill_during_a_run(victim)
        wait_for_more_runs(survivor)
        restart(victim)
        wait_for_more_runs(first, second)
    # Whichever has the run dies with it, and both then find the same missed times.
    kill_during_a_run(first, second)
    restart(first, second)
    wait_for_more_runs(first, second)
    control_postgres("restart", "--mode", "immediate")
    wait_for_more_runs(first, second)

    for task in ("slow", "quick"):
        newest, *ended = runs_of([first, second], task)
        times = Counter(json.loads(it["input"])["scheduled_at"] for it in [newest, *ended])
        assert max(times.values()) == 1, times.most_common(3)
        assert all(it["status"] == "success" for it in ended), Counter(it["status"] for it in ended)
        print(f"{task}: {len(times)} times started one run each")
    assert api.cut, "No kill hit a run."
    assert set(api.cut) <= set(api.repeats()), "A run that was cut off did not go on."
    # Each of the four faults can leave one write in doubt.
    assert api.repeats().total() <= 4, api.repeats()
    print(f"{len(api.cut)} runs were cut off, and taken over")
