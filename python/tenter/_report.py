"""What an inspection found, and how one is asked for."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tenter import _native
from tenter._errors import ArgumentError

# The bits of tn_study, and the values of tn_report_format.
SCHEDULE, PROFILE, COMPILE_OP_BY_OP, EXECUTE_OP_BY_OP = 1, 2, 4, 8
_MODES = {"op-by-op": 16, "intermediates": 32, "both": 48}
_FORMATS = {"text": 0, "json": 1, "csv": 2, "html": 3, "trace": 4}


def choose(role: str, name: str, choices: Mapping[str, int]) -> int:
    try:
        return choices[name.lower().replace("_", "-")]
    except KeyError:
        raise ArgumentError(f'{role} cannot be "{name}"; it takes {"|".join(choices)}') from None


def verifications(mode: str) -> int:
    return choose("the mode", mode, _MODES)


def studies(profile: bool, verify: str | None) -> int:
    return (PROFILE if profile else SCHEDULE) | (verifications(verify) if verify else 0)


class Report:
    """As a string it is a table. `report[key]` reads the JSON, whose keys the manual lists."""

    def __init__(self, native: _native.Report) -> None:
        self._native = native
        self._data: dict[str, Any] | None = None

    @property
    def first_failure(self) -> str | None:
        """The name of the node where an operation or a check first failed."""
        return self._native.first_failure()

    def text(self, format: str = "text") -> str:
        """As "text", "json", "csv", "html" or a Chrome "trace"."""
        return self._native.text(choose("the format", format, _FORMATS))

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """By default the format is that of the file's extension, or else text."""
        extension = Path(path).suffix[1:].lower()
        format = format or (extension if extension in _FORMATS else "text")
        self._native.save(os.fsencode(path), choose("the format", format, _FORMATS))

    def save_case(self, folder: str | os.PathLike[str]) -> None:
        """Writes the first kernel that failed a check, with its inputs, for a bug report."""
        self._native.save(os.fsencode(folder))

    def __getitem__(self, key: str) -> Any:
        self._data = self._data or json.loads(self.text("json"))
        return self._data[key]

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<tenter.Report on {self['model']}, first failure {self.first_failure!r}>"


class Inquiry(NamedTuple):
    studies: int
    reports: list[Report]


# Not thread-local, since PyTorch runs backward passes on threads of its own.
inquiries: list[Inquiry] = []


@contextlib.contextmanager
def inspecting(*, profile: bool = False, verify: str | None = None) -> Iterator[list[Report]]:
    """Gives a list, which gains a report for each graph that torch.compile's back end runs.

    Each has the graph's schedule. `verify` is "op-by-op", "intermediates" or "both".
    """
    inquiry = Inquiry(studies(profile, verify), [])
    inquiries.append(inquiry)
    try:
        yield inquiry.reports
    finally:
        inquiries[:] = [other for other in inquiries if other is not inquiry]
