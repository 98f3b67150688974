"""Reads the JUnit report of the example's suite with awkward.yaml added."""

import sys
from xml.etree import ElementTree

root = ElementTree.parse(sys.argv[1]).getroot()
for group in [root, *root]:
    assert int(group.attrib["tests"]) == len(group.findall(".//testcase")), group.attrib
    assert int(group.attrib["failures"]) == len(group.findall(".//failure")), group.attrib
    assert float(group.attrib["time"]) >= 0, group.attrib

files = [suite.attrib["name"] for suite in root]
assert files == [f"tests/{name}.yaml" for name in ("awkward", "jobs", "support", "tools")], files

[case] = root.findall(".//testcase[failure]")
# What XML cannot hold is spelt out, and the rest comes back as it was.
name = "<a b=\"c\"> & 'd' ]]> é😀\t\n" + r"\u{0}\u{1b}\u{d}\u{85}\u{ffff}"
assert case.attrib["name"] == name, case.attrib
[failure] = case
for text in [failure.attrib["message"], failure.text or ""]:
    assert r"</failure> &amp; <!-- é😀 \u{fffe}" in text, text
assert "\ndebugId " in (failure.text or ""), failure.text
