"""The two ways by which a network reaches Tenter."""

import contextlib
import copy
import io
import sys
import time
import warnings
from typing import Any

import torch
from torch import Tensor, nn

import tenter


class Compiled:
    """Through torch.compile, with the default options."""

    export_seconds = 0.0

    def __init__(self, module: nn.Module) -> None:
        self.call = torch.compile(module, backend="tenter")

    def __call__(self, *inputs: Tensor) -> Any:
        return self.call(*inputs)


class Exported:
    """Through ONNX. The first call exports the module."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.model: tenter.Model | None = None
        self.export_seconds = 0.0

    def _export(self, inputs: dict[str, Tensor]) -> bytes:
        start, file = time.perf_counter(), io.BytesIO()
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            options = {"input_names": list(inputs), "opset_version": 17, "dynamo": False}
            # torchvision's detectors make constants on the CPU while they are exported.
            on_host = tuple(x.cpu() for x in inputs.values())
            torch.onnx.export(copy.deepcopy(self.module).cpu(), on_host, file, **options)
        self.export_seconds = time.perf_counter() - start
        return file.getvalue()

    def __call__(self, *inputs: Tensor) -> Any:
        named, device = {f"input_{n}": x for n, x in enumerate(inputs)}, inputs[0].device
        if not self.model:
            threads = torch.get_num_threads()
            self.model = tenter.load(self._export(named), device=device.type, threads=threads)
        results = [torch.from_numpy(x).to(device) for x in self.model.run(named)]
        return results if len(results) > 1 else results[0]


ROUTES: dict[str, type[Compiled | Exported]] = {"torch.compile": Compiled, "onnx": Exported}
