"""Totals test results in one line, and exits with 1 if any failed.

    tally.py [--failed-stage NAME]... RESULTS...

Results are pytest's JUnit files (*.xml) and CTest's logs of cmocka programs. A test that ran in
several builds counts once, by its worst outcome. A failed stage that no test explains counts as one
failure, and so does a missing file.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

OUTCOMES = ("skipped", "passed", "failed")  # a later one overrides an earlier one
CMOCKA_OUTCOMES = {"OK": "passed", "SKIPPED": "skipped", "FAILED": "failed"}

Results = Iterator[tuple[str, str]]


def read_junit(path: Path) -> Results:
    for case in ElementTree.parse(path).iter("testcase"):
        marks = {child.tag for child in case}
        outcome = "skipped" if "skipped" in marks else "passed"
        name = f"{case.get('classname')}::{case.get('name')}"
        yield name, "failed" if marks & {"failure", "error"} else outcome


def read_ctest(path: Path) -> Results:
    log = path.read_text(encoding="utf-8", errors="replace")
    parts = re.split(r"^\d+/\d+ Test: (.*)$", log, flags=re.MULTILINE)
    for program, output in zip(parts[1::2], parts[2::2], strict=True):
        cases = re.findall(r"\[ +(OK|SKIPPED|FAILED) +\] (\w+)$", output, flags=re.MULTILINE)
        for word, name in cases:
            yield f"{program}::{name}", CMOCKA_OUTCOMES[word]
        if "\nTest Passed." not in output and all(word != "FAILED" for word, _ in cases):
            yield program, "failed"  # it crashed, or a sanitizer spoke at its exit


def read(path: Path) -> Results:
    if not path.exists():
        return iter([(str(path), "failed")])
    return read_junit(path) if path.suffix == ".xml" else read_ctest(path)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--failed-stage", action="append", default=[])
    parser.add_argument("results", nargs="*", type=Path)
    arguments = parser.parse_args()
    outcomes: dict[str, str] = {}
    for path in arguments.results:
        for name, outcome in read(path):
            outcomes[name] = max(outcome, outcomes.get(name, outcome), key=OUTCOMES.index)
    failures = [name for name, outcome in outcomes.items() if outcome == "failed"]
    for name in [*failures, *(f"stage {stage}" for stage in arguments.failed_stage)]:
        print("FAILED", name)
    counts = Counter(outcomes.values())
    failed = len(failures) or len(arguments.failed_stage)
    print(f"{counts['passed']} passed, {failed} failed, {counts['skipped']} skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
