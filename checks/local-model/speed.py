"""Measures how fast `tm` and Ollama read a prompt and write a reply, with the same 8-bit weights.

docs/performance.md has the method and the results.
"""

import argparse
import json
import os
import re
import statistics
import urllib.request
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mcp_pipe import Workbench, workbench_in

MODEL = "granite-4.0-350m"
PROMPT_TOKENS = 512
REPLY_TOKENS = 64
TARGET = 1.5


class Rates(NamedTuple):
    """In tokens a second."""

    reading: float
    writing: float


def story(number: int) -> str:
    """The number comes first, so that neither engine has the rest in its cache."""
    filler = "The dog ran. " * (PROMPT_TOKENS // 4)
    return f"{number} {filler} Write a very long story about this dog."


def measure_tm(workbench: Workbench, prompt: str) -> Rates:
    """A trace times a whole turn. So one turn only reads, and the next has that in its cache."""
    read = workbench.one_turn({"model": MODEL, "max_output_tokens": 1}, [], prompt)
    wrote = workbench.one_turn({"model": MODEL, "max_output_tokens": REPLY_TOKENS}, [], prompt)
    fresh = read["usage"]["prompt_tokens"] - read["usage"].get("cached_tokens", 0)
    assert fresh >= PROMPT_TOKENS and wrote["usage"]["completion_tokens"] == REPLY_TOKENS, wrote
    assert "dog" in wrote["text"], wrote
    return Rates(1000 * fresh / read["durationMs"], 1000 * REPLY_TOKENS / wrote["durationMs"])


def measure_ollama(address: str, prompt: str) -> Rates:
    request = {
        "model": MODEL,
        "prompt": f"{prompt}\n\nOnce upon a time",
        "raw": True,
        "stream": False,
        "options": {"num_predict": REPLY_TOKENS, "temperature": 0},
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/api/generate", json.dumps(request).encode()) as response:
        reply = json.load(response)
    assert reply["prompt_eval_count"] >= PROMPT_TOKENS and reply["eval_count"] == REPLY_TOKENS, (
        reply
    )
    assert "dog" in reply["response"], reply
    return Rates(
        1e9 * reply["prompt_eval_count"] / reply["prompt_eval_duration"],
        1e9 * reply["eval_count"] / reply["eval_duration"],
    )


def medians(rounds: list[Rates]) -> Rates:
    """The first round loads the model, and does not count."""
    return Rates(*map(statistics.median, zip(*rounds[1:], strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tm")
    parser.add_argument("ollama", help="the address of a server that has the model")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--preload", help="a library for tm's LD_PRELOAD")
    options = parser.parse_args()
    env = {**os.environ, "LD_PRELOAD": options.preload or ""}
    own, peer = [], []
    with TemporaryDirectory() as folder, workbench_in(Path(folder), options.tm, env) as workbench:
        for number in range(options.rounds + 1):
            own.append(measure_tm(workbench, story(number)))
            peer.append(measure_ollama(options.ollama, story(number)))
        [peak] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{workbench.pid}/status").read_text())
    for what, ours, theirs in zip(Rates._fields, medians(own), medians(peer), strict=True):
        verdict = "holds" if theirs / ours <= TARGET else "MISSED"
        print(
            f"- {what}: tm {ours:.0f} and Ollama {theirs:.0f} tokens a second. "
            f"tm takes {theirs / ours:.2f} times as long (at most {TARGET}: {verdict})"
        )
    print(f"- tm's peak memory: {int(peak) / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
