"""No call brings the interpreter down: from many threads, after a fork, at exit or at random."""

import gc
import inspect
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenter


def output_of(script):
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


PRELUDE = """
import os, threading, time, numpy as np, tenter
weight = tenter.variable([0.0])
step = tenter.jit(lambda x: weight.assign(weight + x))
def forever(work):
    def repeat():
        while True:
            work()
    work()
    threading.Thread(target=repeat, daemon=True).start()
"""


def train(seed):
    state, weight = tenter.random_state(seed), tenter.variable(tenter.zeros(4))

    def step():
        x = tenter.normal(state, (8, 4))
        weight.assign(weight - 0.1 * tenter.grad(lambda w: ((x @ w - 1) ** 2).mean())(weight))

    jitted = tenter.jit(step)
    for _ in range(50):
        jitted()
        np.from_dlpack(tenter.from_dlpack(weight.numpy()))
    return weight.tolist()


def test_threads_train_as_they_would_alone(on_device):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(train, range(4))) == list(map(train, range(4)))
    finally:
        sys.setswitchinterval(interval)


def test_other_threads_run_during_an_evaluation(interpreted):
    x, ticks, is_done = tenter.ones((120, 120)) + np.float32([1]), [], threading.Event()
    product = x @ x

    def tick():
        while not is_done.wait(0.001):
            ticks.append(None)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(100)  # so that only letting go of the lock can switch threads
    try:
        thread.start()
        before = len(ticks)
        tenter.evaluate(*(product @ x + n for n in range(3)))
        assert len(ticks) > before
    finally:
        is_done.set()
        sys.setswitchinterval(interval)
        thread.join()


def test_tensors_may_die_on_any_thread_and_inside_any_callback(interpreted):
    def victims():
        jitted = tenter.jit(tenter.sin)
        return [jitted, jitted(1.0), np.from_dlpack(tenter.from_dlpack(np.ones(3)) + 1)]

    doomed = [victims() for _ in range(3)]

    @tenter.jit
    def function(x):
        doomed.pop()
        thread = threading.Thread(target=doomed.pop)
        thread.start()
        thread.join()
        tenter.call_host(x, lambda _: (doomed.clear(), gc.collect()))
        return x + 1

    assert [function(tenter.Tensor(n)).item() for n in (1, 2)] == [2, 3]


def test_a_child_uses_tensors_that_another_thread_was_using():
    script = """
forever(lambda: step(1.0))
for _ in range(10):
    if os.fork() == 0:
        before = weight.item()
        step(0.5)
        os._exit(weight.item() - before != 0.5)
    assert os.wait()[1] == 0
print("done")
"""
    assert output_of(script) == "done\n"


def test_the_interpreter_ends_cleanly_whatever_is_alive():
    script = """
lent = np.from_dlpack(tenter.from_dlpack(np.ones(2)))
capsule = weight.__dlpack__()
class Late:
    def __del__(self, weight=weight):
        try:
            weight.numpy()
        except Exception:
            pass
late = Late()
forever(lambda: step(1.0))
forever(lambda: tenter.grad(lambda x: time.sleep(0.01) or x)(1.0))
watched = tenter.jit(lambda x: tenter.call_host(x, lambda _: time.sleep(0.01)))
forever(lambda: watched(1.0))
print("done")
"""
    assert output_of(script) == "done\n"


def test_endless_recursion_is_an_exception(interpreted):
    def bottomless(x):
        return tenter.grad(bottomless)(x)

    with pytest.raises(RecursionError):
        bottomless(1.0)
    assert tenter.grad(tenter.sin)(0.0).item() == 1


def test_memory_is_flat_over_many_calls():
    script = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
def work(count):
    for _ in range(count):
        x = tenter.from_dlpack(np.ones(1, np.float32))
        step(x)
        np.from_dlpack(tenter.grad(lambda x: (x * x).sum())(x))
        tenter.call_host(x, id)
        try:
            tenter.vmap(lambda x: x[5])(x)
        except IndexError:
            pass
    return resident()
before = work(1500)
print(work(3000) - before)
"""
    assert int(output_of(script)) < 300_000


# ---- Calls with arguments drawn at random

NUMBERS = [0, 1, 2, 3, -1, -2, 11, 2**31 - 1, -(2**31), 2**40, -(2**40), 2**63 - 1, -(2**63), 2**70]
ODDITIES = [
    None,
    0.5,
    float("nan"),
    float("inf"),
    True,
    "",
    "f32",
    "i8",
    "ab,bc->ac",
    "\0",
    ...,
    slice(1),
]
SHAPES = [
    (),
    (0,),
    (2,),
    (2, 2),
    (2, 0),
    (1, 2, 3),
    (2, 2, 2),
    (2, 2, 2, 2),
    (1, 2, 0, 2),
    (1,) * 10,
]


def draw(rng, parameter, made):
    """Mostly of the kind that the parameter takes, so that calls get past the first check."""
    kind = str(parameter.annotation) if rng.random() < 0.9 else rng.choice(["Tensor", "int", "?"])
    if "Callable" in kind:
        return rng.choice([tenter.sum, tenter.sin, tenter.maximum, lambda *x: x, made.append])
    if "Iterable" in kind or kind.startswith("collections.abc.Sequence"):
        return rng.sample(made, rng.randrange(3))
    if any(word in kind for word in ("Operand", "Tensor", "DLPack", "empty")):
        return rng.choice(made)
    if "Sequence" in kind and rng.random() < 0.6:
        return rng.choices(NUMBERS[:5] * 9 + NUMBERS, k=rng.randrange(4))
    is_number = any(word in kind for word in ("int", "Index", "float", "bool"))
    return rng.choice(NUMBERS[:5] * 6 + NUMBERS if is_number else ODDITIES + made[:4])


def call_at_random(rng, function, made):
    arguments, keywords = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_POSITIONAL:
            arguments += [draw(rng, parameter, made) for _ in range(rng.randrange(3))]
        elif parameter.default is parameter.empty:
            arguments.append(draw(rng, parameter, made))
        elif rng.random() < 0.4:
            keywords[name] = draw(rng, parameter, made)
    result = function(*arguments, **keywords)
    return result(*rng.sample(made, rng.randrange(3))) if callable(result) else result


def transformed(rng, function, made):
    """The call again, with one of its operands under some transformations."""
    seed, x = rng.random(), rng.choice(made)

    def call(x):
        result = call_at_random(random.Random(seed), function, [x, x, *made[:: len(made) // 2]])
        is_small = type(result) is tenter.Tensor and max((*result.shape, result.size)) < 100
        return (result if is_small else x).sum()

    for _ in range(rng.randrange(1, 4)):
        wrap = rng.choice([tenter.grad, tenter.vmap, tenter.jit, tenter.recompute])
        call = lambda x, inner=wrap(call): inner(x).sum()  # noqa: B008, E731
    return call(x)


def test_random_calls_raise_or_return(interpreted):
    """RANDOM_CALLS=N makes more of them. None may report a bug in Tenter."""
    count = int(os.environ.get("RANDOM_CALLS", 6000))
    rng, tensor = random.Random(count), vars(tenter.Tensor)
    modules = ("_ops", "_layers", "_transforms", "_jit", "_indexing", "_tensor")
    functions = [
        function
        for name, function in [*vars(tenter).items(), *tensor.items()]
        if inspect.isfunction(function) and function.__module__.endswith(modules)
        if name not in ("set_options", "__init__")
    ]
    arrays = [np.ones(shape, dtype) for shape in SHAPES for dtype in ("f4", "f4", "i8", "?")]
    sources = [*map(tenter.Tensor, arrays), tenter.random_state(0), tenter.variable([1.0, 2.0])]
    made, evaluated = list(sources), 0
    for number in range(count):
        function = rng.choice(functions)
        try:
            result = rng.choice([call_at_random, transformed])(rng, function, made)
            if type(result) is tenter.Tensor and max((*result.shape, result.size)) < 100:
                made.append(result)
                result.numpy()
                evaluated += 1
        except Exception as error:
            assert type(error) not in (tenter.Error, SystemError), (number, function, error)
        made = sources + [x for x in made[len(sources) :][-20:] if isinstance(x, tenter.Tensor)]
    assert evaluated > count // 10
