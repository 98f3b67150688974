"""The steps of the check: check.py STEP TM DATA SCRATCH. Each needs the files of those before."""

import copy
import json
import re
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

from model import Model
from suite import HERE, Call, Json, case, make_workspace, read_tasks, write_cases

WRITES = ("modify_", "cancel_", "exchange_", "return_")
CANCEL_REASONS = {"no longer needed", "ordered by mistake"}


def require(what: str, seen: object, expected: object) -> None:
    if seen != expected:
        sys.exit(f"{what}: expected {expected}, saw {seen}")
    print(f"{what}: {seen}")


def is_error(result: str) -> bool:
    return re.search(r" answered 4\d\d ", result) is not None


def altered(call: Call, db: Json) -> Call:
    """The write with one argument changed, to another that the shop accepts."""
    args = call["args"]
    if "zip" in args:
        return Call(tool=call["tool"], args=args | {"zip": "00000"})
    order = db["orders"][args["order_id"]]
    change: Json
    if "reason" in args:
        change = {"reason": (CANCEL_REASONS - {args["reason"]}).pop()}
    elif "new_item_ids" in args:
        old, (new, *others) = args["item_ids"][0], args["new_item_ids"]
        product = next(it for it in db["products"].values() if new in it["variants"])
        variants = [it for it in product["variants"].values() if it["item_id"] not in (old, new)]
        cheapest = min(variants, key=lambda it: (not it["available"], it["price"]))
        change = {"new_item_ids": [cheapest["item_id"], *others]}
    elif "item_ids" in args:
        kept = Counter(it["item_id"] for it in order["items"]) - Counter(args["item_ids"])
        change = {"item_ids": args["item_ids"][1:] + list(kept)[:1]}
    else:
        methods = db["users"][order["user_id"]]["payment_methods"]
        used = (args["payment_method_id"], order["payment_history"][0]["payment_method_id"])
        unused = [it for it in methods.values() if it["id"] not in used]
        change = {"payment_method_id": next(it["id"] for it in unused if "balance" not in it)}
    return Call(tool=call["tool"], args=args | change)


def puts(changed: Json) -> list[Call]:
    """The calls that put these records in the place of those in db.json."""
    return [
        Call(tool="put_record", args={"table": table, "id": key, "record": record})
        for table, records in changed.items()
        for key, record in records.items()
    ]


class Check:
    def __init__(self, tm: Path, data: Path, scratch: Path) -> None:
        self.tm, self.data, self.scratch = tm, data, scratch
        self.tasks = read_tasks(data)
        self.db: Json = json.loads((data / "db.json").read_bytes())
        self.model = Model()
        threading.Thread(target=self.model.serve_forever, daemon=True).start()

    def workspace(self, name: str, cases: list[Json]) -> Path:
        make_workspace(self.scratch / name, self.data)
        write_cases(self.scratch / name, cases)
        return self.scratch / name

    def test(self, workspace: Path, mode: str) -> dict[str, Json]:
        """Runs the cases, and gives their reports by name."""
        ended = subprocess.run(
            [self.tm, "-C", workspace, "test", mode, "--json"],
            env={} if mode == "--replay" else {"MOCK_URL": self.model.url},
            stdout=subprocess.PIPE,
            check=False,
        )
        if ended.returncode not in (0, 1):
            sys.exit(f"tm exited with {ended.returncode}: {ended.stdout.decode()}")
        report = json.loads(ended.stdout)
        require("Exit code", ended.returncode, 1 if report["failed"] else 0)
        return {it["name"]: it for it in report["cases"]}

    def require_passes(self, reports: dict[str, Json], source: str, count: int) -> None:
        failures = {name: it["failures"] for name, it in reports.items() if it["failures"]}
        require("Failures", failures, {})
        outcomes = Counter((it["status"], it["source"]) for it in reports.values())
        require("Cases", dict(outcomes), {("passed", source): count})

    def record(self) -> None:
        cases = [case(task, calls, calls) for task, calls in self.tasks.items()]
        self.require_passes(self.test(self.workspace("tasks", cases), "--record"), "recorded", 114)
        errors = {task: list(map(is_error, it)) for task, it in self.model.results.items()}
        require("Calls", sum(map(len, errors.values())), 550)
        require("Calls that the shop refused", sum(map(sum, errors.values())), 18)
        (self.scratch / "errors.json").write_text(json.dumps(errors))

    def replay(self) -> None:
        self.require_passes(self.test(self.scratch / "tasks", "--replay"), "replayed", 114)

    def end_states(self) -> None:
        """Compares each whole state with db.json after the reference's records are put in it.

        Those records pass through none of the shop's routes, so a wrong route cannot agree with
        itself. Three spoilt references show that the comparison is exact and covers everything.
        """
        lines = (self.data / "end_states.jsonl").read_text().splitlines()
        ends = {row["task"]: row["changed"] for row in map(json.loads, lines)}
        require("Tasks that change nothing", sum(not puts(it) for it in ends.values()), 11)
        cases = [case(task, self.tasks[task], puts(changed)) for task, changed in ends.items()]

        # Each is named after the field that its failure must show.
        spoilt = {field: copy.deepcopy(ends["0"]) for field in ("exchange_items", "email")}
        spoilt["exchange_price_difference"] = copy.deepcopy(ends["0"])
        (order_id,) = ends["0"]["orders"]
        del spoilt["exchange_items"]["orders"][order_id]["exchange_items"]
        spoilt["exchange_price_difference"]["orders"][order_id]["exchange_price_difference"] += 0.01
        user_id, user = list(self.db["users"].items())[-1]
        spoilt["email"]["users"] = {user_id: user | {"email": "other@example.com"}}
        cases += [case(field, self.tasks["0"], puts(changed)) for field, changed in spoilt.items()]

        workspace = self.workspace("end-states", cases)
        shutil.copy(HERE / "judge/put_record.yaml", workspace / "tools")
        with (workspace / "fakes/retail.yaml").open("a") as fake:
            fake.write((HERE / "judge/routes.yaml").read_text())
        reports = self.test(workspace, "--live")
        for field in spoilt:
            require(f"A wrong {field} fails", has_failed_for(reports.pop(field), f".{field}"), True)
        self.require_passes(reports, "live", 109)

    def mistakes(self) -> None:
        """Drops or alters each task's last successful write. Reads are left out to save time."""
        errors = json.loads((self.scratch / "errors.json").read_text())
        cases, last_writes = [], {}
        for task, calls in self.tasks.items():
            outcomes = zip(calls, errors[task], strict=True)
            writes = [(call, error) for call, error in outcomes if call["tool"].startswith(WRITES)]
            successes = [index for index, (_, error) in enumerate(writes) if not error]
            if not successes:
                continue
            last, right = successes[-1], [call for call, _ in writes]
            before, after = right[:last], right[last + 1 :]
            wrong = altered(right[last], self.db)
            cases.append(case(f"{task} dropped", before + after, right))
            cases.append(case(f"{task} altered", [*before, wrong, *after], right))
            last_writes[task] = (before, right[last], wrong)
        require("Tasks with a successful write", len(last_writes), 103)

        reports = self.test(self.workspace("mistakes", cases), "--live")
        culprits, refused = {}, []
        for task, (before, write, wrong) in last_writes.items():
            # In task 22 the last write undoes the first, which is thus what left the wrong value.
            culprits[f"{task} dropped"] = before[0] if task == "22" else write
            culprits[f"{task} altered"] = wrong
            if is_error(self.model.results[f"{task} altered"][len(before)]):
                refused.append(task)
        # A write that the shop refuses would show no more than one that is dropped.
        require("Tasks whose altered write the shop refused", refused, [])
        unexplained = {
            name: reports[name]["failures"]
            for name, call in culprits.items()
            if not has_failed_for(reports[name], as_reported(call))
        }
        require("Mistakes that pass, or fail without naming the call", unexplained, {})
        outcomes_by_mistake = Counter(
            (name.split()[1], it["status"]) for name, it in reports.items()
        )
        expected = {("dropped", "failed"): 103, ("altered", "failed"): 103}
        require("Cases", dict(outcomes_by_mistake), expected)


def as_reported(call: Call) -> str:
    return f"{call['tool']} {json.dumps(call['args'], separators=(',', ':'))}"


def has_failed_for(report: Json, text: str) -> bool:
    """Whether a case failed only for its state, with `text` in the reason."""
    failures = report["failures"]
    if report["status"] != "failed" or len(failures) != 1:
        return False
    return failures[0].startswith("same_state_as: the state of retail") and text in failures[0]


if __name__ == "__main__":
    step, *paths = sys.argv[1:]
    getattr(Check(*map(Path, paths)), step)()
