"""The options of torch.compile's back end. Nothing here needs PyTorch."""

import difflib
import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

from tenter import _native
from tenter._errors import ArgumentError
from tenter._options import as_text

# The back end's own switches, with their defaults. All other options are the library's.
_SWITCHES = {
    "enable_consteval": "off",
    "consteval_parameters": "off",
    "inline_parameters": "off",
    "allow_fallback": "on",
}
_TRUTHS = dict.fromkeys(("on", "true", "yes", "1"), True) | dict.fromkeys(
    ("off", "false", "no", "0"), False
)


class FallbackWarning(UserWarning):
    """Some operators of a compiled model run in PyTorch, because Tenter lacks them."""


@functools.cache
def _fields() -> dict[str, tuple[str, str]]:
    """What each option takes, and its default."""
    library = {name: (values, default) for name, values, default, _ in _native.list_options()}
    return library | {name: ("on|off", default) for name, default in _SWITCHES.items()}


def _unknown(name: str) -> str:
    nearest = difflib.get_close_matches(name, _fields(), 1)
    advice = f"did you mean {nearest[0]}?" if nearest else f"the options are {', '.join(_fields())}"
    return f'there is no option "{name}"; {advice}'


def _switch(name: str, text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ArgumentError(f'option {name} cannot be "{text}"; it takes on|off')
    return _TRUTHS[text.lower()]


class CompilerConfig:
    """Options for `torch.compile(model, backend="tenter", options=...)`, compared by value.

    Fields are set by keyword or as attributes. Beside the four here, every option of the library is
    one (see `tenter options`). A field that is not set follows its variable, `TENTER_<NAME>`.

    enable_consteval      fold what depends only on constants, before compiling
    consteval_parameters  for inference, fold and pack the parameters and buffers too
    inline_parameters     for inference, bind them into the program instead of passing them
    allow_fallback        let PyTorch run the operators that Tenter lacks; on by default
    """

    enable_consteval: bool
    consteval_parameters: bool
    inline_parameters: bool
    allow_fallback: bool

    def __init__(self, **fields: object) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _fields():
            raise ArgumentError(_unknown(name))
        if value is None:
            vars(self).pop(name, None)
        elif name in _SWITCHES:
            vars(self)[name] = _switch(name, as_text({name: value})[name])
        else:
            _native.check_options(as_text({name: value}))
            vars(self)[name] = value

    def __getattr__(self, name: str) -> Any:
        if name not in _fields():
            raise AttributeError(_unknown(name))
        values, default = _fields()[name]
        text = os.environ.get(f"TENTER_{name.upper()}") or default
        if values == "on|off":
            return _switch(name, text)
        return int(text) if values == "N" and text.isdecimal() else text

    def _values(self) -> dict[str, str]:
        return as_text({name: getattr(self, name) for name in _fields()})

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Mapping) and other.keys() <= _fields().keys():
            other = CompilerConfig(**other)
        if not isinstance(other, CompilerConfig):
            return NotImplemented
        return vars(self) == vars(other) or self._values() == other._values()

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items())
        return f"CompilerConfig({', '.join(fields)})"

    @staticmethod
    def refresh() -> None:
        """The same as tenter.refresh."""
        refresh()


def library_options(config: CompilerConfig) -> dict[str, str]:
    """Those of the fields that are set which the library reads."""
    return as_text({name: value for name, value in vars(config).items() if name not in _SWITCHES})


def refresh() -> None:
    """Makes every compiled model fold or bind its parameters again, at its next call.

    It is needed after a write that PyTorch does not record, such as one through `.data`.
    """
    if weights := sys.modules.get("tenter._torch.weights"):
        weights.forget_all()
