"""What a process holds, read from /proc, and whether that grows."""

import os
from contextlib import suppress
from pathlib import Path
from statistics import median

Sample = dict[str, int]

# By how much the last third may exceed the middle one. Pools fill at their own pace, whereas a leak
# of one for each round adds hundreds.
SLACK = {
    "memory, KiB": 2048,
    "memory of children, KiB": 4096,
    "descriptors": 8,
    "threads": 4,
    "child processes": 2,
    "temporary files": 20,
}


def status(pid: int, name: str) -> int:
    """0 for a process that has just ended."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith(f"{name}:"):
                return int(line.split()[1])
    return 0


def descendants(pid: int) -> list[int]:
    parents = {int(it.name): status(int(it.name), "PPid") for it in Path("/proc").glob("[0-9]*")}
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family[1:]


def take(pid: int, temporary: Path) -> Sample:
    children = descendants(pid)
    # Pages of the executable are left out: the kernel loads and drops them as it likes.
    return {
        "memory, KiB": status(pid, "RssAnon"),
        "memory of children, KiB": sum(status(child, "RssAnon") for child in children),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": status(pid, "Threads"),
        "child processes": len(children),
        "temporary files": sum(len(files) for _, _, files in os.walk(temporary)),
    }


def judge(samples: list[Sample]) -> None:
    """Compares the medians of the middle and the last third. The first is for warming up."""
    size = len(samples) // 3
    thirds = (samples[:size], samples[size:-size], samples[-size:])
    print(f"{'':24}{'first':>9}{'middle':>9}{'last':>9}{'most':>9}")
    grown = []
    for name, slack in SLACK.items():
        first, middle, last = (median(it[name] for it in third) for third in thirds)
        print(f"{name:24}{first:9.0f}{middle:9.0f}{last:9.0f}{max(it[name] for it in samples):9}")
        if last > middle + slack:
            grown.append(name)
    assert not grown, f"These grew: {'; '.join(grown)}."
