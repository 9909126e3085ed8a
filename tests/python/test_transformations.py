"""grad, jvp, vmap and jit of Python functions."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenter
from tenter import Tensor

pytestmark = pytest.mark.usefixtures("interpreted")

X = np.linspace(-1, 2, 6, dtype=np.float32).reshape(2, 3)


def close(tensor, expected):
    assert tensor.shape == np.shape(expected)
    assert_allclose(tensor.numpy(), expected, rtol=1e-5, atol=1e-6)


def counted(function):
    def call(*arguments, **keywords):
        call.count += 1
        return function(*arguments, **keywords)

    call.count = 0
    return call


# ---- Derivatives and batching


def test_transformations_compose_and_call_the_function_once(on_device):
    sine = counted(tenter.sin)
    close(tenter.jit(tenter.vmap(tenter.grad(tenter.grad(sine))))(X[0]), -np.sin(X[0]))
    assert sine.count == 1


def test_a_hessian_from_jvp_of_grad():
    gradient = tenter.grad(lambda x: (x**3).sum())
    column = tenter.vmap(lambda tangent: tenter.jvp(gradient, [X[0]], [tangent])[1])
    close(column(tenter.eye(3)), np.diag(6 * X[0]))


@dataclasses.dataclass
class Layer:
    weight: Tensor
    repeats: int


def test_gradients_have_the_structure_of_the_arguments():
    def loss(parameters, x, *, scale):
        y = parameters["layer"].weight * x * parameters["layer"].repeats
        return y.sum() * scale + parameters["bias"][0], {"y": y, "note": "kept"}

    parameters = {"layer": Layer(Tensor(X), 2), "bias": [1.5]}
    (value, extra), (found, by_x) = tenter.value_and_grad(loss, (0, 1))(parameters, X, scale=3)
    close(value, 6 * (X * X).sum() + 1.5)
    close(extra["y"], 2 * X * X)
    close(found["layer"].weight, 6 * X)
    close(by_x, 6 * X)
    assert (found["bias"][0].item(), found["layer"].repeats, extra["note"]) == (1, 2, "kept")


def test_gradients_by_tensors_that_are_not_arguments():
    weights = {"w": tenter.variable(X)}
    found = tenter.grad(lambda x: (weights["w"] * x).sum(), with_respect_to=weights)(X + 1)
    close(found["w"], X + 1)


def test_gradients_through_indexing():
    assert tenter.grad(lambda x: x[[0, 0], 1:].sum())(X).tolist() == [[0, 2, 2], [0, 0, 0]]


def test_vjp_and_jvp_of_several_outputs():
    def pair(a, b):
        return a * b, [a + 1]

    result, (by_a, by_b) = tenter.vjp(pair, (X, X + 1), (X, [2 * X]))
    close(result[1][0], X + 1)
    close(by_a, X * (X + 1) + 2 * X)
    close(by_b, X * X)
    _, changes = tenter.jvp(pair, (2.0, 5.0), (1, 10))
    assert (changes[0].item(), changes[1][0].item()) == (25, 1)


def test_vmap_takes_an_axis_for_each_argument_and_result():
    batched = tenter.vmap(lambda a, b, n: (a * b["b"] * n, a.sum()), (1, None, None), (-1, 0))
    product, total = batched(X, {"b": X[:, 0]}, 2)
    close(product, 2 * X * X[:, :1])
    close(total, X.sum(0))


def test_custom_gradients_recomputation_and_the_checker():
    rounded = tenter.custom_gradient(tenter.round, lambda inputs, result, upstream: upstream * 2)
    close(tenter.grad(lambda x: rounded(x).sum())(X), np.full_like(X, 2))
    both = tenter.custom_gradient(lambda a, b: (a, b), lambda _, r, up: (up[0] + r[1], None))
    assert [g.item() for g in tenter.grad(lambda a, b: sum(both(a, b)), (0, 1))(1.0, 5.0)] == [6, 0]
    close(tenter.grad(lambda x: tenter.recompute(tenter.exp)(x).sum())(X), np.exp(X))
    tenter.check_gradients(tenter.tanh, X)
    with pytest.raises(tenter.ArgumentError, match="check_gradients"):
        tenter.check_gradients(rounded, X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tenter.grad(tenter.sum)(Tensor([1])), "only floating tensors have gradients"),
        (lambda: tenter.grad(tenter.sin)(1), "no tensor or float"),
        (lambda: tenter.grad(tenter.sin)(X), "one element; sum it, or use tenter.vjp"),
        (lambda: tenter.grad(lambda x: None)(X), "no output"),
        (lambda: tenter.grad(tenter.sin, 1)(X), "there are 1 arguments"),
        (lambda: tenter.jvp(tenter.sin, [X], [X, X]), "2 items"),
        (lambda: tenter.vmap(tenter.maximum)(X, X[:1]), "2.*1|1.*2"),
        (lambda: tenter.vmap(tenter.sin, 2)(X), "no axis 2"),
        (lambda: tenter.jit(lambda x: x if x.sum() > 0 else -x)(X), "has no value"),
        (lambda: tenter.jit(tenter.elu)(X, 0.5), "functools.partial"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(tenter.ArgumentError, match=message):
        call()


@pytest.mark.parametrize("transform", [tenter.grad, tenter.vmap, tenter.jit, tenter.recompute])
@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_comes_through_and_undoes_assignments(transform, kind):
    count = tenter.variable(0)

    def fail(x):
        count.assign(count + 1)
        raise kind("mine")

    failing = transform(fail)
    for _ in range(2):
        with pytest.raises(kind, match="mine"):
            failing(X)
    assert count.item() == 0


# ---- jit


def test_a_training_step_is_one_program_whatever_the_rate(on_device):
    @tenter.jit
    @counted
    def step(weight, x, y, rate):
        loss, gradient = tenter.value_and_grad(lambda w: ((x @ w - y) ** 2).mean())(weight)
        weight -= rate * gradient
        return loss

    weight, x, y = tenter.variable(tenter.zeros(3)), Tensor(X), Tensor([1.0, -1.0])
    first, programs = step(weight, x, y, 0.1).item(), tenter.compilation_count()
    losses = [step(weight, x, y, 0.3 - n / 1000) for n in range(60)]
    assert (first, step.__wrapped__.count, tenter.compilation_count()) == (1, 1, programs)
    assert losses[-1].item() < 1e-6


@pytest.mark.parametrize("dtype", ["f16", "f64", "i32"])
def test_a_float_argument_acts_as_it_does_without_jit(dtype):
    def function(x, rate):
        return x * (-rate / 2 + 1)

    x = tenter.ones(1, dtype)
    plain, jitted = function(x, 0.1), tenter.jit(function)(x, 0.1)
    assert (jitted.dtype, jitted.item()) == (plain.dtype, plain.item())


def test_other_arguments_are_fixed_by_a_trace():
    function = counted(lambda x, axis, name=None: {"sum": x.sum(axis), name: axis})
    jitted = tenter.jit(function)
    for axis in (0, 1, 0, 1):
        result = jitted(X, axis, name="axis")
        close(result["sum"], X.sum(axis))
        assert result["axis"] == axis
    assert function.count == 2


def test_one_trace_serves_every_length_of_a_named_axis(on_device):
    function = counted(lambda x, w: (x * w).reshape(x.shape[0], 1, -1).sum(0) / x.shape[0])
    jitted = tenter.jit(function, symbolic_axes=["batch"])
    for count in (2, 5, 1):
        x = np.resize(X, (count, 3))
        close(jitted(x, X[0]), (x * X[0]).mean(0, keepdims=True))
    assert function.count == 1


@pytest.mark.parametrize(
    "function",
    [lambda x: x * len(x), lambda x: x * (x.shape[0] + 1), lambda x: x * (x.shape[0] == 2)],
)
def test_a_length_that_python_computes_with_is_fixed(function):
    jitted = tenter.jit(symbolic_axes="n")(function)
    for x in (X, X[:1]):
        close(jitted(x), function(x))


def test_draws_stay_random_under_replay():
    draw, state = tenter.jit(lambda state: tenter.uniform(state, 2)), tenter.random_state(1)
    assert draw(state).tolist() != draw(state).tolist()


def test_host_callbacks_run_in_each_replay(on_device):
    seen = []

    @tenter.jit
    def watched(x):
        tenter.call_host(x + 1, lambda value: seen.append(value.tolist()))
        assert repr(x) == "f32[1] (traced)"

    watched(Tensor([1.0]))
    watched(Tensor([2.0]))
    tenter.call_host(7, lambda value: seen.append(value.item()))
    assert seen == [[2], [3], 7]


@pytest.mark.parametrize(
    ("callback", "kind"), [(lambda _: 1 / 0, ZeroDivisionError), (Tensor, RuntimeError)]
)
def test_a_host_callback_may_raise_and_cannot_use_tensors(callback, kind):
    with pytest.raises(kind):
        tenter.jit(lambda x: tenter.call_host(x, callback))(X)
    assert Tensor([1]).item() == 1


def test_a_tensor_that_escapes_from_a_trace_has_no_value():
    escaped = []
    tenter.jit(lambda x: escaped.append(x * 2))(X)
    with pytest.raises(tenter.ArgumentError, match="has no value"):
        escaped[0].numpy()


def test_an_object_with_a_jitted_method_is_collected():
    class Network:
        def __init__(self):
            self.forward = tenter.jit(lambda x: tenter.call_host(x, self.note))

        def note(self, value):
            pass

    network = Network()
    network.forward(X)
    network = weakref.ref(network)
    gc.collect()
    assert network() is None
