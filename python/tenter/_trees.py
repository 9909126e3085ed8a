"""Trees: tensors within tuples, lists, dicts and dataclasses, taken apart and put together."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tenter._errors import ArgumentError


class Constant:
    """A part of a tree that is no leaf. Two are equal if their values are, and of one type."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key: tuple[type, Any] | None = None

    def _identity(self) -> tuple[type, Any]:
        if self.key is None:
            try:
                hash(self.value)
                has_plain_equality = not hasattr(self.value, "__array_priority__")
            except TypeError:
                has_plain_equality = False
            self.key = (type(self.value), self.value if has_plain_equality else id(self.value))
        return self.key

    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._identity() == other._identity()


class Branch(NamedTuple):
    kind: type
    names: tuple[Any, ...] | None  # a dict's keys, or a dataclass's fields
    children: tuple["Skeleton", ...]


# None is the place of a leaf.
Skeleton = Branch | Constant | None


def _is_record(tree: Any) -> bool:
    return dataclasses.is_dataclass(type(tree))


def _take_apart(tree: Any, is_leaf: Callable[[Any], bool], leaves: list[Any]) -> Skeleton:
    names, children = None, tree
    if is_leaf(tree):
        leaves.append(tree)
        return None
    if isinstance(tree, dict):
        names, children = tuple(tree), tree.values()
    elif _is_record(tree):
        names = tuple(field.name for field in dataclasses.fields(tree))
        children = [getattr(tree, name) for name in names]
    elif not isinstance(tree, tuple | list):
        return Constant(tree)
    return Branch(type(tree), names, tuple([_take_apart(x, is_leaf, leaves) for x in children]))


def flatten(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Skeleton]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, is_leaf, leaves)


def _put_together(skeleton: Skeleton, leaves: Iterator[Any]) -> Any:
    if skeleton is None:
        return next(leaves)
    if isinstance(skeleton, Constant):
        return skeleton.value
    kind: Any = skeleton.kind
    children = [_put_together(child, leaves) for child in skeleton.children]
    if skeleton.names is None:
        return kind._make(children) if hasattr(kind, "_make") else kind(children)
    is_dict = issubclass(kind, dict)
    made = kind() if is_dict else object.__new__(kind)
    for name, child in zip(skeleton.names, children, strict=True):
        (kind.__setitem__ if is_dict else object.__setattr__)(made, name, child)
    return made


def rebuild(skeleton: Skeleton, leaves: Iterable[Any]) -> Any:
    return _put_together(skeleton, iter(leaves))


def leaves_like(skeleton: Skeleton, tree: Any) -> list[Any]:
    """For each leaf of the skeleton, the part of the tree in its place or above it."""
    if not isinstance(skeleton, Branch):
        return [tree] if skeleton is None else []
    count = len(skeleton.children)
    if skeleton.names is not None and isinstance(tree, dict):
        parts = [tree.get(name) for name in skeleton.names]
    elif skeleton.names is not None and _is_record(tree):
        parts = [getattr(tree, name, None) for name in skeleton.names]
    else:
        parts = list(tree) if isinstance(tree, tuple | list) else [tree] * count
    if len(parts) != count:
        raise ArgumentError(
            f"{len(parts)} items are given for a {skeleton.kind.__name__} of {count}"
        )
    pairs = zip(skeleton.children, parts, strict=True)
    return [leaf for child, part in pairs for leaf in leaves_like(child, part)]
