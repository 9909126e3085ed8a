"""Where the library's warnings go, and whatever the debugging options ask to see."""

import sys
import warnings
from collections.abc import Callable

_LEVELS = ("warning", "info", "debug")


def _default(level: str, message: str) -> None:
    if level == "warning":
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    else:
        print(message, file=sys.stderr)


_handler: Callable[[str, str], object] = _default


def set_log(handler: Callable[[str, str], object] | None) -> None:
    """Sends the log to `handler(level, message)`, which must not call Tenter.

    The level is "warning", "info" or "debug". None restores the default, under which a warning is
    a RuntimeWarning and the rest goes to sys.stderr.
    """
    global _handler
    _handler = handler or _default


def deliver(level: int, message: bytes) -> None:
    """For the extension module."""
    _handler(_LEVELS[level], message.decode(errors="backslashreplace"))
