"""Whether Tenter's results are PyTorch's. An error is a share of the largest expected value."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bench.zoo import relative_error

TOLERANCE = 1e-3
LEAST_DETECTIONS = 10
LEAST_SHARED_DETECTIONS = 0.95


class Verdict(NamedTuple):
    matches: bool
    error: float
    detail: str = ""


def compare_tensors(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> Verdict:
    """Integers, such as tokens, must be equal, and there must be some."""
    pairs = [(a.cpu(), b.cpu()) for a, b in zip(actual, expected, strict=True)]
    errors = [relative_error(a.numpy(), b.numpy()) for a, b in pairs if b.is_floating_point()]
    tokens = [(a, b) for a, b in pairs if not b.is_floating_point()]
    are_equal = all(b.numel() and torch.equal(a, b) for a, b in tokens)
    count = sum(b.numel() for _, b in tokens)
    detail = f"{count} tokens {'equal' if are_equal else 'differ'}" if tokens else ""
    return Verdict(are_equal and all(e <= TOLERANCE for e in errors), max(errors), detail)


def compare_detections(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> Verdict:
    """Each side is boxes, labels, scores and perhaps masks, with a row for each detection.

    Rounding may swap scores that nearly tie, or tip one over a threshold. So each expected row goes
    with the nearest box of its label, and a few may lack a match. The error is that of the rest."""
    (boxes, labels, *_), (expected_boxes, expected_labels, *_) = actual, expected
    count = max(len(boxes), len(expected_boxes))
    if min(len(boxes), len(expected_boxes)) < LEAST_DETECTIONS:
        return Verdict(False, float("inf"), f"{len(boxes)} and {len(expected_boxes)} boxes")
    distances = (expected_boxes[:, None] - boxes).abs().amax(2)
    nearest = distances.masked_fill(expected_labels[:, None] != labels, torch.inf).argmin(1)
    errors = torch.stack(
        [
            (a[nearest] - b).abs().reshape(len(b), -1).amax(1) / b.abs().max()
            for a, b in zip(actual, expected, strict=True)
        ]
    ).amax(0)
    shared = errors[(errors <= TOLERANCE) & (labels[nearest] == expected_labels)]
    error = float((shared if len(shared) else errors).max())
    matches = len(shared) >= LEAST_SHARED_DETECTIONS * count
    return Verdict(matches, error, f"{len(shared)} of {count} boxes")
