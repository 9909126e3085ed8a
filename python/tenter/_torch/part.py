"""A stretch of a graph that Tenter runs, in one call into C."""

import functools
import os
import weakref
from typing import Any

import torch

from tenter import _native, _report
from tenter._config import CompilerConfig
from tenter._errors import Stopped
from tenter._options import as_text
from tenter._torch.describe import Description, is_dense, value_of
from tenter._torch.oracle import Oracle, run_in_pytorch
from tenter._torch.weights import Holder


class Engine:
    """Threads and working memory, shared by all parts with the same options."""

    def __init__(self, options: dict[str, str], device: torch.device) -> None:
        self.native = _native.open_aten_engine(options)
        self.device = device
        depth = options.get("compile_depth") or CompilerConfig().compile_depth
        self.is_meant_to_finish = depth.lower() == "execute"


_engines: "weakref.WeakValueDictionary[object, Engine]" = weakref.WeakValueDictionary()


def engine_for(config: CompilerConfig, device: torch.device) -> Engine:
    """The tensors decide the device, and PyTorch the number of threads unless an option does."""
    is_interpreted = device.type == "cpu" and config.device == "reference"
    options = as_text(vars(config)) | {
        "device": "reference" if is_interpreted else device.type,
        "threads": str(int(config.threads) or torch.get_num_threads()),
    }
    variables = [item for item in os.environ.items() if item[0].startswith("TENTER_")]
    key = (frozenset(options.items()), frozenset(variables))
    engine = _engines.get(key)
    if engine is None:
        engine = _engines[key] = Engine(options, device)
    return engine


def _as_weight(x: Any) -> Any:
    x = x.detach().cpu()
    return x if is_dense(x) else x.contiguous()


class Part:
    def __init__(self, description: Description, engine: Engine) -> None:
        self.description = description
        self.engine = engine
        self._has_stopped = False  # short of results, as an option asked; PyTorch then gives them
        self._allocators = tuple(
            functools.partial(
                torch.empty_strided, dtype=value_of(output.node).dtype, device=engine.device
            )
            for output in description.outputs
            if not output.replaces
        )
        self.holder = Holder() if description.bound or description.weights else None
        self.program = None if self.holder else self._load(())

    def _load(self, held: tuple[Any, ...]) -> _native.AtenProgram:
        about = self.description
        count = len(about.bound)
        held = (*(x.detach() for x in held[:count]), *map(_as_weight, held[count:]))
        given_count = about.is_random + len(about.inputs)
        program = self.engine.native.load(about.text, given_count, held, self._allocators)
        program.set_oracle(Oracle(about, self.engine.device))
        return program

    def run(
        self, sizes: tuple[int, ...], inputs: tuple[Any, ...], held: tuple[Any, ...]
    ) -> list[Any]:
        """`held` are the tensors of the description's `bound`, then those of its `weights`."""
        if not self._has_stopped:
            try:
                return self._run_in_tenter(sizes, inputs, held)
            except Stopped:
                if self.engine.is_meant_to_finish:
                    raise
                self._has_stopped = True
        return run_in_pytorch(self.description, sizes, inputs + held)

    def _run_in_tenter(
        self, sizes: tuple[int, ...], inputs: tuple[Any, ...], held: tuple[Any, ...]
    ) -> list[Any]:
        if self.description.is_random:
            inputs = (torch.randint(2**62, (2,), device=self.engine.device), *inputs)
        program = self.holder.program(held, self._load) if self.holder else self.program
        assert program
        for studies, reports in _report.inquiries:
            reports.append(_report.Report(program.inspect(sizes, inputs, studies)))
        return program.run(sizes, inputs)
