"""NumPy's indexing, and other libraries' strides, in terms of the library's views and gathers."""

import math
import operator
from typing import Any

import numpy as np

from tenter import _arrays, _native, _sizes
from tenter._errors import ArgumentError
from tenter._sizes import SymbolicLength
from tenter._tensor import Operand, Tensor, from_handle, is_number, operate, tensor_beside

_END = 2**63 - 1
_FARTHEST = 2**39  # a bound before this would be taken for a symbolic length


class OutOfRangeError(ArgumentError, IndexError):
    """An index that no tensor of this rank or these lengths has."""


def _count(length: _sizes.Length) -> Tensor:
    return operate("arange", (), _sizes.length_of(length))


# ---- Keys


def _mask_indices(x: Tensor, mask: Any, axis: int) -> list[Tensor]:
    """The mask decides the result's shape, so it is read now."""
    if mask.ndim == 0 or mask.shape != x.shape[axis : axis + mask.ndim]:
        raise OutOfRangeError(f"a mask of shape {mask.shape} does not fit {x.shape} at axis {axis}")
    return [tensor_beside(x, indices) for indices in np.nonzero(np.asarray(mask))]


def _entry(x: Tensor, given: Any) -> Any:
    """None, an ellipsis, a slice, an int, a tensor of indices or a mask."""
    if given is None or given is ... or isinstance(given, slice):
        return given
    if isinstance(given, int | np.integer) and not isinstance(given, bool):
        return int(given)
    if is_number(given):
        raise TypeError(f"a {type(given).__name__} is not an index")
    if isinstance(given, list | tuple | range) and len(given) == 0:
        given = np.zeros(0, np.int64)
    return tensor_beside(x, given)


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, Tensor):
        return entry.ndim if entry.dtype == "bool" else 1
    return int(entry is not None and entry is not ...)


def _bound(given: Any, fallback: int) -> int:
    if given is None or isinstance(given, SymbolicLength):
        return fallback if given is None else given.handle
    bound = operator.index(given)
    return -_END if bound <= -_FARTHEST else min(bound, _END)


def _slice(x: Tensor, axis: int, part: slice) -> Tensor:
    step = _bound(part.step, 1)
    first, last = (0, _END) if step > 0 else (_END, -_END)
    bounds = _bound(part.start, first), _bound(part.stop, last), step
    return x if bounds == (0, _END, 1) else operate("slice", (x,), axis, *bounds)


def _select(x: Tensor, axis: int, place: int) -> Tensor:
    try:
        return operate("select", (x,), axis, _bound(place, 0))
    except ArgumentError as error:
        raise OutOfRangeError(*error.args) from None


# ---- Reading and updating


def _gather(x: Tensor, indices: dict[int, Tensor], are_together: bool) -> Tensor:
    """The indices' axes replace those that they index if these are together, else come first."""
    (first, flat), *others = indices.items()
    if not others and are_together:
        return operate("take", (x, flat), first)
    lengths, rest = x.shape, [axis for axis in range(x.ndim) if axis not in indices]
    flat = operate("take", (_count(lengths[first]), flat), 0)  # checks it, and counts from the end
    for axis, more in others:
        flat = flat * lengths[axis] + operate("take", (_count(lengths[axis]), more), 0)
    place = first if are_together else 0
    x = x.permute(rest[:place] + list(indices) + rest[place:])
    merged = [lengths[axis] for axis in indices]
    kept = [lengths[axis] for axis in rest]
    kept.insert(place, math.prod(merged) if all(type(n) is int for n in merged) else -1)
    return operate("take", (x.reshape(kept), flat), place)


def index(x: Tensor, key: Any) -> Tensor:
    entries = [_entry(x, given) for given in (key if isinstance(key, tuple) else (key,))]
    skipped = x.ndim - sum(map(_axes_taken, entries))
    if skipped < 0 or sum(entry is ... for entry in entries) > 1:
        raise OutOfRangeError(f"too many indices or ellipses for a tensor of shape {x.shape}")
    has_arrays = any(isinstance(entry, Tensor) for entry in entries)
    places = [n for n, entry in enumerate(entries) if isinstance(entry, int | Tensor)]
    indices: dict[int, Tensor] = {}
    axis, x = 0, +x
    for entry in entries:
        if entry is ...:
            axis += skipped
        elif isinstance(entry, int) and not has_arrays:
            x = _select(x, axis, entry)
        elif entry is None or isinstance(entry, slice):
            x = x.unsqueeze(axis) if entry is None else _slice(x, axis, entry)
            axis += 1
        else:
            entry = tensor_beside(None, entry)
            for along in _mask_indices(x, entry, axis) if entry.dtype == "bool" else [entry]:
                indices[axis] = along
                axis += 1
    return _gather(x, indices, places[-1] - places[0] < len(places)) if indices else x


def updated(x: Tensor, key: Any, value: Operand) -> Tensor:
    """x, with the value broadcast into the part that the key selects."""
    places = index(_count(x.size).reshape(x.shape).to(x.device), key)
    updates = tensor_beside(x, value).astype(x.dtype).expand(places.shape)
    flat = [tensor.reshape(tensor.size) for tensor in (x, places, updates)]
    return operate("scatter", flat, 0).reshape(x.shape)


# ---- Strides


def view_of(loan: _native.Loan) -> Tensor:
    """A tensor that reads the loan's memory where it is, whatever its strides."""
    span = from_handle(_native.wrap(loan))
    if loan.is_dense():
        return span
    shape, strides = loan.layout()
    moving = [axis for axis, stride in enumerate(strides) if stride != 0 and shape[axis] > 1]
    moving.sort(key=lambda axis: -abs(strides[axis]))
    steps = [(shape[axis], abs(strides[axis])) for axis in moving]
    view = _nested(span, steps)
    for place, axis in enumerate(moving):
        if strides[axis] < 0:
            view = operate("flip", (view,), place)
    view = view.permute(sorted(range(len(moving)), key=moving.__getitem__))
    return view.reshape([n if axis in moving else 1 for axis, n in enumerate(shape)]).expand(shape)


def _nested(span: Tensor, steps: list[tuple[int, int]]) -> Tensor:
    """Cuts a vector into axes of these lengths and strides, the widest stride first."""
    view = span
    for axis, (length, stride) in enumerate(steps):
        inner = 1 + sum((n - 1) * step for n, step in steps[axis + 1 :])
        if inner > stride:  # rows overlap, as windows do
            places = _count(length).unsqueeze(1) * stride + _count(inner)
            view = operate("take", (view, places), -1)
            continue
        if inner < stride:
            view = operate("pad", (view,), -1, 0, stride - inner, 0, 0)
        view = _slice(view.reshape(*view.shape[:-1], length, stride), -1, slice(inner))
    return view.squeeze(-1)


def from_dlpack(array: Any) -> Tensor:
    """A tensor on the array's own device that shares its memory, and never writes to it.

    Operations are lazy, so the array must not change until all that is made from it is evaluated.
    """
    if isinstance(array, Tensor):
        return +array
    if not _arrays.is_array(array):
        raise TypeError(f"a {type(array).__name__} has no __dlpack__; tenter.Tensor copies lists")
    return view_of(_arrays.borrow(array))
