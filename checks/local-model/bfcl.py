"""Scores embedded models on a fixed sample of the Berkeley function-calling set.

Each case becomes an agent with that case's tools, which `tm` runs for one turn. The set's own checker
judges the calls. docs/performance.md has the method and the results.
"""

import argparse
import importlib
import importlib.resources
import json
import random
import shutil
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from mcp_pipe import Workbench, workbench_in

Json = dict[str, Any]

CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
SAMPLE_SIZE = 50
# The two samples are disjoint parts of one shuffled order.
SAMPLE_STARTS = {"report": 0, "tune": SAMPLE_SIZE}
SEED = 1

# The checker imports every vendor's SDK for this one setting: tools' names have `_` in place of `.`.
sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(  # type: ignore[assignment]
    MODEL_CONFIG_MAPPING=defaultdict(lambda: SimpleNamespace(underscore_to_dot=True))
)
checker = importlib.import_module("bfcl_eval.eval_checker.ast_eval.ast_checker")
JSON_TYPES = importlib.import_module("bfcl_eval.constants.type_mappings").GORILLA_TO_OPENAPI


def read_lines(name: str) -> list[Json]:
    text = (importlib.resources.files("bfcl_eval") / "data" / name).read_text()
    return [json.loads(line) for line in text.splitlines()]


def sample(category: str, name: str, size: int) -> list[Json]:
    cases = read_lines(f"BFCL_v4_{category}.json")
    random.Random(SEED).shuffle(cases)
    return cases[SAMPLE_STARTS[name] :][:size]


def json_schema(schema: Json) -> Json:
    """The set names its types as Python does, and has a key `optional` that JSON Schema lacks."""
    converted = {key: value for key, value in schema.items() if key != "optional"}
    converted["type"] = JSON_TYPES[schema["type"]]
    if "items" in schema:
        converted["items"] = json_schema(schema["items"])
    if "properties" in schema:
        converted["properties"] = {key: json_schema(it) for key, it in schema["properties"].items()}
    return converted


def tool_name(function: Json) -> str:
    return str(function["name"]).replace(".", "_")


def write_tools(workspace: Path, case: Json) -> None:
    shutil.rmtree(workspace / "tools", ignore_errors=True)
    (workspace / "tools").mkdir()
    for function in case["function"]:
        tool = {
            "description": function["description"],
            "parameters": json_schema(function["parameters"]),
            "handler": "return {}",
        }
        (workspace / "tools" / f"{tool_name(function)}.yaml").write_text(json.dumps(tool))


def model_calls(workbench: Workbench, case: Json, model: str) -> list[Json]:
    """The calls as the model wrote them."""
    [[message]] = case["question"]
    tools = [tool_name(function) for function in case["function"]]
    turn = workbench.one_turn({"model": model}, tools, message["content"])
    return [{call["name"]: parsed(call["arguments"])} for call in turn["toolCalls"]]


def parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def is_right(category: str, case: Json, calls: list[Json]) -> bool:
    if category == "irrelevance":
        return not calls
    if not all(isinstance(arguments, dict) for call in calls for arguments in call.values()):
        return False
    answers = read_lines(f"possible_answer/BFCL_v4_{category}.json")
    [answer] = [it["ground_truth"] for it in answers if it["id"] == case["id"]]
    verdict = checker.ast_checker(
        case["function"], calls, answer, checker.Language.PYTHON, category, "tm"
    )
    return bool(verdict["valid"])


def score(tm: str, model: str, name: str, size: int) -> Counter[str]:
    right: Counter[str] = Counter()
    with TemporaryDirectory() as folder, workbench_in(Path(folder), tm) as workbench:
        for category in CATEGORIES:
            for case in sample(category, name, size):
                write_tools(Path(folder), case)
                calls = model_calls(workbench, case, model)
                passed = is_right(category, case, calls)
                right[category] += passed
                print(case["id"], passed, json.dumps(calls), file=sys.stderr)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tm")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--sample", choices=SAMPLE_STARTS, default="report")
    parser.add_argument("--size", type=int, choices=range(1, SAMPLE_SIZE + 1), default=SAMPLE_SIZE)
    parser.add_argument("--at-least", type=int, default=0, help="fail if fewer cases are right")
    options = parser.parse_args()
    for model in options.models:
        began = time.monotonic()
        right = score(options.tm, model, options.sample, options.size)
        counts = ", ".join(f"{category} {right[category]}" for category in CATEGORIES)
        total = options.size * len(CATEGORIES)
        print(f"{model}: {right.total()} of {total} ({counts}) in {time.monotonic() - began:.0f} s")
        if right.total() < options.at_least:
            raise SystemExit(f"Expected at least {options.at_least} to be right.")


if __name__ == "__main__":
    main()
