"""Compares a wheel with its RECORD, and its tag with what readelf says that the binary needs.

Usage: wheel_contents.py WHEEL BINARY
"""

import base64
import csv
import hashlib
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

# The version that can load packed relocations has this name, and no number.
RELR = ("GLIBC_ABI_DT_RELR", "GLIBC_2.36")


def check_record(wheel: zipfile.ZipFile) -> None:
    files = {entry.filename for entry in wheel.infolist() if not entry.is_dir()}
    (record,) = (name for name in files if name.endswith(".dist-info/RECORD"))
    expected = {record: ["", ""]}
    for name in files - {record}:
        content = wheel.read(name)
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        expected[name] = [f"sha256={digest}", str(len(content))]
    rows = csv.reader(wheel.read(record).decode().splitlines())
    assert {name: rest for name, *rest in rows} == expected


def check_tag(wheel: Path, binary: str) -> None:
    needs = subprocess.check_output(["readelf", "--version-info", binary], text=True)
    minors = re.findall(r"Name: GLIBC_2\.(\d+)", needs.replace(*RELR))
    needed = max(map(int, minors))
    tag = re.search(rf"-py3-none-manylinux_2_(\d+)_{platform.machine()}\.whl$", wheel.name)
    assert tag, wheel.name
    # Not every version of glibc has a tag, so the next one that has may stand for it.
    assert int(tag[1]) >= needed, f"{wheel.name} needs glibc 2.{needed}"


path = Path(sys.argv[1])
with zipfile.ZipFile(path) as archive:
    check_record(archive)
check_tag(path, sys.argv[2])
