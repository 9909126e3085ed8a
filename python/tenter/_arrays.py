"""Dtypes, and other libraries' arrays on their way in and out."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenter import _native
from tenter._errors import ArgumentError

Array = NDArray[Any]

DLPACK_CPU, DLPACK_CUDA = (1, 0), (2, 0)

# ---- Dtypes. The extension module knows one by its number.

NAMES = _native.dtype_names
BOOL, I64, U64, BF16, F32, F64 = map(NAMES.index, ["bool", "i64", "u64", "bf16", "f32", "f64"])
_LONG_KINDS = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat", "bool": "bool"}


def long_name(dtype: int) -> str:
    """As NumPy and PyTorch spell it."""
    kind = NAMES[dtype].rstrip("0123456789")
    return NAMES[dtype].replace(kind, _LONG_KINDS.get(kind, kind))


_NUMBERS = {name: n for n in range(len(NAMES)) for name in (NAMES[n], long_name(n))}
_NUMPY_DTYPES = {n: np.dtype(long_name(n)) for n in range(len(NAMES)) if n != BF16}
_NUMBERS_OF_NUMPY = {dtype: n for n, dtype in _NUMPY_DTYPES.items()}


def is_floating(dtype: int) -> bool:
    return "f" in NAMES[dtype]


def dtype_number(dtype: Any) -> int:
    """Of a name such as "f32" or "float32", or of a dtype of NumPy or PyTorch."""
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype)
    number = _NUMBERS.get(name.removeprefix("torch."))
    if number is None:
        raise ArgumentError(f"Tenter has no dtype {name!r}; it has {', '.join(NAMES)}")
    return number


# ---- In


def _borrow_numpy(array: Array) -> _native.Loan:
    dtype = _NUMBERS_OF_NUMPY.get(array.dtype)
    if dtype is None:
        dtype = dtype_number(array.dtype)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return _native.borrow_buffer(np.asarray(array, order="C"), dtype)


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__")


def borrow(array: Any) -> _native.Loan:
    """The array's own memory, whatever its strides, unless DLPack cannot describe that."""
    if isinstance(array, np.ndarray | np.generic):
        if array.flags.c_contiguous:
            return _borrow_numpy(np.asarray(array))
        try:
            return _borrow_dlpack(array)
        except (BufferError, TypeError):
            return _borrow_numpy(np.asarray(array))
    if _is_torch(array):
        dtype_number(array.dtype)
        array = array.detach().resolve_neg()
    return _borrow_dlpack(array)


def _borrow_dlpack(array: Any) -> _native.Loan:
    """No stream is named, since the library waits for all that is queued on a GPU."""
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1
        capsule = array.__dlpack__()
    return _native.borrow_capsule(capsule)


def borrow_dense(array: Any) -> _native.Loan:
    """The array's own memory if that is row-major, and otherwise a copy."""
    if isinstance(array, np.ndarray | np.generic):
        return _borrow_numpy(np.asarray(array))
    loan = borrow(array.contiguous() if _is_torch(array) else array)
    return loan if loan.is_dense() or loan.is_on_gpu() else _borrow_numpy(np.from_dlpack(array))


def from_python(data: Any, dtype: int) -> Array:
    """Numbers, or nested lists of them, as an array that is exact enough for the dtype."""
    try:
        array = np.array(data)
    except ValueError as error:
        raise ArgumentError(f"the lists are not those of an array: {error}") from None
    if array.dtype.kind in "OSU":
        raise TypeError(f"a {type(data).__name__} like this is not an array of numbers")
    return array.astype(np.float32) if array.dtype == np.float64 and dtype == F32 else array


# ---- Out


def from_bytes(elements: Any, dtype: int, shape: tuple[int, ...]) -> Array:
    """A view of a buffer. NumPy has no bf16, so without ml_dtypes that becomes a copy in f32."""
    if dtype != BF16:
        return np.ndarray(shape, _NUMPY_DTYPES[dtype], elements)
    try:
        import ml_dtypes
    except ImportError:
        bits = np.frombuffer(elements, np.uint16).astype(np.uint32) << 16
        return bits.view(np.float32).reshape(shape)
    return np.ndarray(shape, ml_dtypes.bfloat16, elements)
