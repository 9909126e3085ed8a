"""Jobs of several processes, as in distributed.h. docs/distributed.md is the manual."""

from typing import Literal

from tenter import _native
from tenter._ops import choice
from tenter._tensor import Operand, Tensor, operate

Combination = Literal["sum", "mean", "max", "min"]


def world_join() -> None:
    """Joins the job that a launcher started, if one did. Call it before making tensors."""
    _native.world_join()


def world_rank() -> int:
    return _native.world_standing()[0]


def world_size() -> int:
    return _native.world_standing()[1]


def world_split(rows: int) -> slice:
    """This rank's rows of a batch, whose length all ranks must give."""
    first, count = _native.world_split(rows)
    return slice(first, first + count)


def all_reduce(x: Operand, by: Combination = "sum") -> Tensor:
    return operate("all_reduce", (x,), choice(by, Combination))


def all_gather(x: Operand) -> Tensor:
    """All the ranks' tensors, joined along the first axis."""
    return operate("all_gather", (x,))


def reduce_scatter(x: Operand) -> Tensor:
    """This rank's equal part of their sum, along the first axis."""
    return operate("reduce_scatter", (x,))


def broadcast_from(x: Operand, root: int) -> Tensor:
    return operate("broadcast_from", (x,), root)
