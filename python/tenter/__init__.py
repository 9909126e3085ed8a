"""Tenter: a tensor compiler and runtime."""

from tenter import _native
from tenter._errors import (
    ArgumentError,
    CompilerError,
    DeviceError,
    Error,
    FileError,
    OutOfMemoryError,
    UnsupportedError,
)
from tenter._model import Model, Port, load

__version__ = _native.version

__all__ = [
    "ArgumentError",
    "CompilerError",
    "DeviceError",
    "Error",
    "FileError",
    "Model",
    "OutOfMemoryError",
    "Port",
    "UnsupportedError",
    "load",
]
