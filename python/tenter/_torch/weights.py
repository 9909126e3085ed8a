"""Programs that hold a module's parameters, and the ways of telling that those have changed.

Dynamo shares a compilation between the instances of a module, so a part has a program for each set
of tensors. A recorded write moves a tensor's version. Fused optimisers and writes through `.data`
do not, so a training call or an optimiser's step also drops the programs of its parameters.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tenter._native import AtenProgram

_holders: "weakref.WeakSet[Holder]" = weakref.WeakSet()


def _stamps(tensors: Iterable[Any]) -> list[tuple[int, int]]:
    return [(x.data_ptr(), 0 if x.is_inference() else x._version) for x in tensors]


class _Held:
    """The aliases keep the elements alive, and their addresses from being used again."""

    def __init__(
        self, tensors: tuple[Any, ...], program: AtenProgram, drop: Callable[[Any], Any]
    ) -> None:
        self.stamps = _stamps(tensors)
        self.addresses = {address for address, _ in self.stamps}
        self.aliases = [x.detach() for x in tensors]
        self.watchers = [weakref.ref(x, drop) for x in tensors]
        self.program = program


class Holder:
    """The programs of one part."""

    def __init__(self) -> None:
        self.held: dict[tuple[int, ...], _Held] = {}
        _holders.add(self)
        _watch_optimisers()

    def program(
        self, tensors: tuple[Any, ...], make: Callable[[tuple[Any, ...]], AtenProgram]
    ) -> AtenProgram:
        key = tuple(map(id, tensors))
        held = self.held.get(key)
        if held is None or held.stamps != _stamps(tensors):
            drop = functools.partial(self.held.pop, key)
            held = self.held[key] = _Held(tensors, make(tensors), drop)
        return held.program


def forget_all() -> None:
    for holder in list(_holders):
        holder.held.clear()


def forget(tensors: Iterable[Any]) -> None:
    """Drops the programs that hold any of these."""
    if holders := [holder for holder in _holders if holder.held]:
        addresses = {x.data_ptr() for x in tensors if _has_memory(x)}
        for holder in holders:
            for key, held in list(holder.held.items()):
                if not held.addresses.isdisjoint(addresses):
                    holder.held.pop(key, None)


def _has_memory(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided


@functools.cache
def _watch_optimisers() -> None:
    def after_step(optimiser: Any, *_: Any) -> None:
        forget(x for group in optimiser.param_groups for x in group["params"])

    register_optimizer_step_post_hook(torch.compiler.disable(after_step))
