"""The exceptions that stand for the C library's statuses."""


class Error(Exception):
    """The base of Tenter's exceptions. As itself, it reports a bug in Tenter."""


class ArgumentError(Error, ValueError):
    """A wrong name, shape, dtype, index or option value."""


class FileError(Error, OSError):
    """A file is missing, unreadable or damaged."""


class UnsupportedError(Error, NotImplementedError):
    """Valid, but beyond what Tenter does or past a stated limit."""


class OutOfMemoryError(Error, MemoryError):
    """Host or device memory ran out."""


class CompilerError(Error, RuntimeError):
    """The C compiler or NVRTC is missing or failed."""


class DeviceError(Error, RuntimeError):
    """The device or its driver is missing or failed."""


class Stopped(Error):
    """A debugging option, such as compile_depth, ended a run before its results."""


class VerificationError(Error, AssertionError):
    """A check that an option asked for found a wrong value."""


# In the order of tn_status.
BY_STATUS = (
    Error,
    ArgumentError,
    FileError,
    UnsupportedError,
    OutOfMemoryError,
    CompilerError,
    DeviceError,
    Error,
    Error,
    Stopped,
    VerificationError,
)

for _kind in BY_STATUS:
    _kind.__module__ = "tenter"

# Some messages end in advice for C programmers.
_ADVICE = {
    "; tn_runner_copy_input converts": "",
    " tn_to_device": " its method to()",
    " tn_variable": " tenter.variable",
    " tn_vjp": " tenter.vjp",
}


def from_status(status: int, message: bytes) -> Error:
    """For the extension module."""
    text = message.decode(errors="backslashreplace")
    for in_c, in_python in _ADVICE.items():
        if text.endswith(in_c):
            text = text.removesuffix(in_c) + in_python
    return BY_STATUS[status](text)
