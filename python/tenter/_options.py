"""Python values as the text that the library's table of options reads."""

import numbers
import os
from collections.abc import Mapping


def _range_text(bounds: object) -> str:
    if isinstance(bounds, tuple | list):
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    return str(bounds)


def _text(name: str, value: object) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, Mapping):
        return ",".join(f"{axis}={_range_text(bounds)}" for axis, bounds in value.items())
    raise TypeError(f"option {name} cannot be a {type(value).__name__}")


def as_text(options: Mapping[str, object]) -> dict[str, str]:
    """The options for the extension module. One that is None is left as it was."""
    return {name: _text(name, value) for name, value in options.items() if value is not None}
