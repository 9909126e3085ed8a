"""Work in a process of its own: contenders then compile side by side and share no threads."""

import contextlib
import importlib
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from typing import TypeVar

from bench.contenders import BUILDERS, Contender, Workload
from bench.zoo import Array

Result = TypeVar("Result")

_contender: Contender  # in a worker, the one that it serves


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with new_process() as process:
        return process.submit(function, *arguments).result()


def _import_pytorch() -> None:
    for name in ("bench.modules", "torch._inductor.compile_fx"):
        importlib.import_module(name)


def process_with_pytorch() -> ProcessPoolExecutor:
    process = new_process()
    process.submit(_import_pytorch)
    return process


def _build(name: str, work: Workload) -> Array:
    global _contender
    with contextlib.redirect_stdout(sys.stderr):
        _contender = BUILDERS[name](work)
    return _contender.answer


def _take_turn(samples: int) -> list[float]:
    _contender.sample()  # wakes its threads and refills the caches
    return [_contender.sample() for _ in range(samples)]


class Worker:
    """A contender, which starts to get ready at once."""

    def __init__(self, name: str, work: Workload) -> None:
        self.name, self._work = name, work
        self._idle: list[ProcessPoolExecutor] = []
        self._process = new_process()
        self.answer = self._process.submit(_build, name, work)

    def give_way_to(self, process: ProcessPoolExecutor) -> None:
        """Gets ready afresh in that process, and waits until it is."""
        self._idle.append(self._process)
        self._process = process
        self.answer = process.submit(_build, self.name, self._work)
        wait([self.answer])

    def take_turn(self, samples: int) -> list[float]:
        return self._process.submit(_take_turn, samples).result()

    def close(self) -> None:
        for process in [*self._idle, self._process]:
            process.shutdown()
