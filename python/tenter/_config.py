"""The options of torch.compile's back end. Nothing here needs PyTorch."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

from tenter import _native
from tenter._options import as_text


class FallbackWarning(UserWarning):
    """Some operators of a compiled model run in PyTorch, because Tenter lacks them."""


@functools.cache
def _fields() -> dict[str, tuple[str, str]]:
    """What each option takes, and its default."""
    return {name: (values, default) for name, values, default, _ in _native.list_options()}


def _as_value(name: str, text: str) -> bool | int | str:
    if _fields()[name][0] == "on|off":
        return text.lower() in ("on", "true", "yes", "1")
    return int(text) if _fields()[name][0] == "N" and text.isdecimal() else text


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
        field = name.lower().replace("-", "_")
        if value is None and field in _fields():
            vars(self).pop(field, None)
            return
        text = as_text({name: value}).get(name, "")
        _native.check_options({name: text})
        vars(self)[field] = _as_value(field, text)

    def __getattr__(self, name: str) -> Any:
        if name not in _fields():
            raise AttributeError(f"a CompilerConfig has no field {name}")
        return _as_value(name, _native.inherited_option(name))

    def _values(self) -> list[object]:
        return [getattr(self, name) for name in _fields()]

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


def refresh() -> None:
    """Makes every compiled model fold or bind its parameters again, at its next call.

    It is needed after a write that PyTorch does not record, such as one through `.data`.
    """
    if weights := sys.modules.get("tenter._torch.weights"):
        weights.forget_all()
