"""The cases of cases.py against PyTorch: values, gradients, gradients of gradients, forward-mode
derivatives, gradients for each example of a batch, and values under symbolic sizes.

PyTorch computes in f64, so its own rounding plays no part.
"""

import ctypes
import functools
import os

import numpy as np
import pytest
from library import Failure, declarations, header, pointers, tn

pytestmark = pytest.mark.full


@pytest.fixture
def cases(device, tmp_path, monkeypatch):
    """The table, with a context open. Importing it takes PyTorch, so that waits until here."""
    from cases import CASES

    monkeypatch.setenv("TENTER_CACHE_DIR", str(tmp_path))
    tn.open(device)
    yield CASES
    tn.close()


def noise(shape, seed):
    return np.array(np.random.default_rng(seed).normal(size=shape), np.float32)


class Ours:
    """What the questions below need of a framework."""

    tensor = staticmethod(tn.tensor)
    gradients = staticmethod(tn.gradients)
    change = staticmethod(tn.change)
    mapped = staticmethod(tn.mapped)

    def weighted(self, x, weights):
        return tn.sum(tn.multiply(x, weights), [])

    def add(self, a, b):
        return tn.add(a, b)

    def square(self, x):
        return tn.square(x)


class Theirs:
    def __init__(self):
        import torch

        self.torch = torch
        self.add, self.square = torch.add, torch.square

    def tensor(self, array):
        return self.torch.tensor(array.astype("f8") if array.dtype == "f4" else array)

    def weighted(self, x, weights):
        return (x * weights).sum()

    def gradients(self, loss, inputs):
        inputs = [x if x.requires_grad else x.clone().requires_grad_() for x in inputs]
        total = loss(*inputs) + sum(x.flatten()[:0].sum() for x in inputs)
        return self.torch.autograd.grad(total, inputs, create_graph=True)

    def change(self, body, inputs, tangents):
        """The gradient is linear in the cotangent, and its transpose is the derivative."""

        def along(cotangent):
            gradients = self.gradients(lambda *xs: self.weighted(body(*xs), cotangent), inputs)
            return sum(map(self.weighted, gradients, tangents))

        return self.gradients(along, [self.torch.zeros_like(body(*inputs))])[0]

    def mapped(self, body, inputs, _):
        rows = [body(*example) for example in zip(*inputs, strict=True)]
        return [self.torch.stack(column) for column in zip(*rows, strict=True)]


class Questions:
    """What is asked of one case, in one framework. Each answer is a list of tensors."""

    def __init__(self, framework, function, arrays, result_shape):
        self.framework, self.function, self.arrays = framework, function, arrays
        self.inputs = [framework.tensor(array) for array in arrays]
        self.real = [i for i, array in enumerate(arrays) if array.dtype == np.float32]
        self.weights = framework.tensor(noise(result_shape, 0))
        self.directions = [framework.tensor(noise(arrays[i].shape, 1 + i)) for i in self.real]

    def _of_reals(self, inputs):
        def function(*reals):
            replaced = dict(zip(self.real, reals, strict=True))
            return self.function(*(replaced.get(i, x) for i, x in enumerate(inputs)))

        return function, [inputs[i] for i in self.real]

    def _gradients(self, *inputs, then=lambda y: y):
        function, reals = self._of_reals(inputs)
        weighted = self.framework.weighted
        return self.framework.gradients(
            lambda *xs: weighted(then(function(*xs)), self.weights), reals
        )

    def value(self):
        return [self.function(*self.inputs)]

    def grad(self):
        return self._gradients(*self.inputs)

    def grad_of_grad(self):
        """The result is squared, so that a linear operation too has something to show."""
        framework = self.framework

        def slope(*reals):
            replaced = dict(zip(self.real, reals, strict=True))
            inputs = [replaced.get(i, x) for i, x in enumerate(self.inputs)]
            gradients = self._gradients(*inputs, then=framework.square)
            return functools.reduce(
                framework.add, map(framework.weighted, gradients, self.directions)
            )

        return framework.gradients(slope, [self.inputs[i] for i in self.real])

    def jvp(self):
        return [self.framework.change(*self._of_reals(self.inputs), self.directions)]

    def vmap_of_grad(self):
        batches = [self.framework.tensor(np.stack([x, np.flip(x)])) for x in self.arrays]
        return self.framework.mapped(self._gradients, batches, len(self.real))


ORDERS = {"value": 0, "grad": 1, "jvp": 2, "grad_of_grad": 2, "vmap_of_grad": 2}
EXPECTED = {}


def expected(case, question):
    """PyTorch's answer. A value has the dtype that the inputs' own would give it."""
    if (case.name, question) not in EXPECTED:
        theirs = Theirs()
        attention = theirs.torch.nn.attention
        with attention.sdpa_kernel(attention.SDPBackend.MATH):
            plain = case.theirs(*map(theirs.torch.tensor, case.inputs)).numpy()
            answer = getattr(Questions(theirs, case.theirs, case.inputs, plain.shape), question)()
        dtype = plain.dtype if question in ("value", "jvp") else np.float32
        EXPECTED[case.name, question] = [x.detach().numpy().astype(dtype) for x in answer]
    return EXPECTED[case.name, question]


def ask(case, question):
    shape = expected(case, "value")[0].shape
    return getattr(Questions(Ours(), case.ours, case.inputs, shape), question)()


def difference(case, question, tensors):
    """What is wrong with an answer, or None."""
    try:
        for tensor, wanted in zip(tensors, expected(case, question), strict=True):
            actual = tn.array(tensor)
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            finite = np.abs(wanted[np.isfinite(wanted)].astype("f8"))
            tolerance = case.tolerance * (1 if question == "value" else 5)
            floor = tolerance * max(np.median(finite) if finite.size else 0, 0.1)
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=floor)
    except (AssertionError, Failure) as error:
        return f"{case.name}: {error}"
    return None


def applicable(cases, question):
    return [
        case
        for case in cases
        if question == "value"
        or (case.order >= ORDERS[question] and expected(case, "value")[0].dtype.kind == "f")
    ]


@pytest.mark.parametrize("question", ORDERS)
def test_every_case_matches(cases, question, device):
    cases = applicable(cases, question)
    if device != "reference" and ORDERS[question] > 1 and not os.environ.get("EVERY_CASE"):
        cases = cases[list(ORDERS).index(question) :: 3]  # Compiling all of them takes a minute.
    answers = [(case, ask(case, question)) for case in cases]
    # One program for all. If that fails, reading each tensor finds the case at fault.
    tn.evaluate([tensor for _, tensors in answers for tensor in tensors])
    wrong = [text for case, tensors in answers if (text := difference(case, question, tensors))]
    assert not wrong, "\n".join(wrong)


def traced(case, question):
    """The answer from a program in which the first input's sizes are symbolic."""
    shape = expected(case, "value")[0].shape

    def body(*inputs):
        questions = Questions(Ours(), case.ours, case.inputs, shape)
        questions.inputs = inputs
        return getattr(questions, question)()

    names = " ".join(f"n{axis}" for axis in range(min(case.inputs[0].ndim, case.symbolic)))
    axes = (ctypes.c_char_p * len(case.inputs))(names.encode())
    outputs = pointers([None] * len(expected(case, question)))
    function = tn.function(body, len(case.inputs), len(outputs))
    jit = tn.jit_create(function, symbolic_axes=ctypes.addressof(axes))
    tn.jit_call(jit, [tn.tensor(array) for array in case.inputs], outputs)
    tn.jit_free(jit)
    return outputs


@pytest.mark.parametrize("device", ["reference"])
@pytest.mark.parametrize("question", ["value", "grad"])
def test_every_case_matches_with_symbolic_sizes(cases, question):
    cases = [case for case in applicable(cases, question) if case.inputs]
    wrong = [text for case in cases if (text := difference(case, question, traced(case, question)))]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("device", ["reference"])
def test_every_function_has_a_case(cases):
    assert len({case.name for case in cases}) == len(cases)
    tn.called.clear()
    for case in cases:
        case.theirs(*map(Theirs().tensor, case.inputs))
        ask(case, "value")
    assert set(declarations(header("ops"))) <= tn.called
