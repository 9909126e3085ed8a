"""How the tests compile, and what they count as a match."""

import contextlib
import copy
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tenter._torch import backend


def compiled(function, dynamic=None, fullgraph=True, **options):
    """Any fallback is an error, unless the options allow it."""
    options = {"allow_fallback": False} | options
    return torch.compile(
        function, backend="tenter", dynamic=dynamic, fullgraph=fullgraph, options=options
    )


@contextlib.contextmanager
def lowerings():
    """Collects each graph that is lowered meanwhile."""
    seen = []

    def lower(*arguments, lower=backend.lower, **keywords):
        seen.append(lower(*arguments, **keywords))
        return seen[-1]

    with mock.patch.object(backend, "lower", lower):
        yield seen


def compilations(lowered):
    return sum(part.program.compilations() for graph in lowered for part in graph.parts)


def in_double(values):
    return tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, values)


def results_of(module, call, inputs, trains):
    """By name: the outputs, the buffers afterwards, and in training every gradient."""
    with torch.set_grad_enabled(trains):
        outputs = tree_leaves(call(*inputs))
    found = {f"output {n}": x.detach() for n, x in enumerate(outputs)}
    if trains:
        random = torch.Generator().manual_seed(1)
        slopes = [torch.randn(x.shape, generator=random).to(x) for x in outputs]
        torch.autograd.backward(outputs, slopes)
        found |= {name: x.grad for name, x in module.named_parameters() if x.grad is not None}
    return found | dict(module.named_buffers())


def assert_as_close_as_eager(module, inputs, trains, **options):
    """In each tensor Tenter may be 4 times as far from float64 as eager mode is, and a few
    roundings more. A gradient that should be zero is all rounding, so a typical size counts. A ReLU
    that rounding flips moves a gradient by chance, so there eager's typical distance counts too."""
    exact_module, eager_module = copy.deepcopy(module).double(), copy.deepcopy(module)
    exact = results_of(exact_module, exact_module, in_double(inputs), trains)
    eager = results_of(eager_module, eager_module, inputs, trains)
    ours = results_of(module, compiled(module, **options), inputs, trains)
    assert ours.keys() == exact.keys()
    typical = torch.stack([value.double().norm() for value in exact.values()]).median()
    gradients = [name for name, _ in module.named_parameters() if name in exact]
    drifts = [(eager[name] - exact[name]).norm() / exact[name].norm() for name in gradients]
    drift = torch.stack(drifts).nanmedian() if drifts else 0
    for name, value in exact.items():
        assert ours[name].dtype == eager[name].dtype, name
        error, eager_error = ((x[name].double() - value).norm() for x in (ours, eager))
        size = value.double().norm()
        is_rounding = size < eager_error
        if name in gradients:
            eager_error = max(eager_error, drift * size)
        assert error <= 4 * eager_error + 2e-6 * (typical if is_rounding else size), name
