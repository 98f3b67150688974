"""Makes a workspace with a case for each retail task. The check and the benchmark share it.

As a program, it writes the workspace, and prints how many cases and calls it has as JSON.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any, TypedDict

Json = dict[str, Any]

HERE = Path(__file__).parent
ANSWER = "That is all done."
SEARCHES = {
    "find_user_id_by_email",
    "find_user_id_by_name_zip",
    "get_item_details",
    "list_all_product_types",
}


class Call(TypedDict):
    tool: str
    args: Json


def read_tasks(data: Path) -> dict[str, list[Call]]:
    """The calls that solve each task, by its id."""
    return {
        task["id"]: [
            Call(tool=action["name"], args=action["arguments"])
            for action in task["evaluation_criteria"]["actions"]
        ]
        for task in json.loads((data / "tasks.json").read_bytes())
    }


def writes(calls: list[Call]) -> list[Call]:
    return [it for it in calls if it["tool"].startswith(("cancel", "exchange", "modify", "return"))]


def case(name: str, calls: list[Call], same_state_as: list[Call]) -> Json:
    """A case in which the scripted model makes `calls`."""
    return {
        "name": name,
        "input": json.dumps({"case": name, "calls": calls}),
        "expect": {"calls": calls, "contains": [ANSWER], "same_state_as": same_state_as},
    }


def write_cases(workspace: Path, cases: list[Json]) -> None:
    suite = {"agent": "shop", "fakes": ["retail"], "cases": cases}
    (workspace / "tests").mkdir(exist_ok=True)
    (workspace / "tests/tasks.json").write_text(json.dumps(suite, indent=1))


def multiplied(db: Json, times: int) -> Json:
    """The database with `times` as many users and orders.

    No search finds a copy. Each comes before its original, so a search has further to go.
    """
    users, orders = {}, {}
    suffixes = [f"_{number}" for number in range(1, times)] + [""]
    for user in db["users"].values():
        for suffix in suffixes:
            users[user["user_id"] + suffix] = user | {
                "user_id": user["user_id"] + suffix,
                "name": user["name"] | {"last_name": user["name"]["last_name"] + suffix},
                "email": user["email"].replace("@", f"{suffix}@"),
                "orders": [order_id + suffix for order_id in user["orders"]],
            }
    for order in db["orders"].values():
        for suffix in suffixes:
            ids = {key: order[key] + suffix for key in ("order_id", "user_id")}
            orders[ids["order_id"]] = order | ids
    return db | {"users": users, "orders": orders}


def make_workspace(workspace: Path, data: Path, times: int = 1) -> None:
    shutil.copytree(HERE / "workspace", workspace)
    original, state_file = data.resolve() / "db.json", workspace / "fakes/db.json"
    if times == 1:
        state_file.symlink_to(original)
    else:
        state_file.write_text(json.dumps(multiplied(json.loads(original.read_bytes()), times)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="a folder that does not exist yet")
    parser.add_argument("data", type=Path, help="the folder with db.json and tasks.json")
    parser.add_argument("--times", type=int, default=1, help="multiplies the users and orders")
    parser.add_argument("--tasks", type=int, help="takes only the first tasks")
    parser.add_argument("--repeat", type=int, default=1, help="runs each case this often")
    parser.add_argument("--by-key", action="store_true", help="leaves out the calls that search")
    options = parser.parse_args()

    tasks = dict(list(read_tasks(options.data).items())[: options.tasks])
    if options.by_key:
        for calls in tasks.values():
            calls[:] = [call for call in calls if call["tool"] not in SEARCHES]
    make_workspace(options.workspace, options.data, options.times)
    # A read leaves no state, so only the timing of calls by key makes it a second time.
    cases = [
        case(f"task {task}", calls, calls if options.by_key else writes(calls))
        for task, calls in tasks.items()
    ]
    write_cases(options.workspace, [it | {"repeat": options.repeat} for it in cases])
    print(json.dumps({"cases": len(cases), "calls": sum(map(len, tasks.values()))}))


if __name__ == "__main__":
    main()
