"""What `torch.compile(model, backend="tenter")` calls."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule

from tenter._config import CompilerConfig, FallbackWarning
from tenter._errors import ArgumentError, UnsupportedError
from tenter._torch import attention, weights
from tenter._torch.lowering import lower
from tenter._torch.operators import decompositions

# Tenter always replays its launches, and plans its kernels without a search, so these are alike.
MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

Boxed = Callable[[list[Any]], Any]


class _Compilation:
    """The compilers that AOTAutograd calls for one graph of Dynamo's."""

    def __init__(self, config: CompilerConfig) -> None:
        self.config = config
        self.user_outputs: int | None = None
        self.reported: set[str] = set()

    def _report(self, lacking: dict[str, str]) -> None:
        names = sorted(lacking.keys() - self.reported)
        self.reported.update(names)
        if not names:
            return
        listing = ", ".join(f"{name} ({lacking[name]})" for name in names)
        if not self.config.allow_fallback:
            raise UnsupportedError(f"allow_fallback is off, and Tenter lacks: {listing}")
        warnings.warn(f"PyTorch runs what Tenter lacks: {listing}", FallbackWarning, stacklevel=2)

    def _compile(self, module: GraphModule, trains: bool, **roles: Any) -> Boxed:
        lowered = lower(module, self.config, **roles)
        self._report(lowered.lacking)
        forward = lowered.module.forward

        def run(arguments: list[Any]) -> Any:
            if trains:
                weights.forget(arguments)
            results = forward(*arguments)
            arguments.clear()
            return results

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def partition(self, joint: GraphModule, inputs: Any, **keywords: Any) -> Any:
        self.user_outputs = keywords["num_fwd_outputs"]
        return default_partition(joint, inputs, **keywords)

    def inference(self, module: GraphModule, _: Any) -> Boxed:
        context = torch._guards.TracingContext.try_get()
        known = context and context.fw_metadata
        return self._compile(module, False, parameters=known.static_input_indices if known else ())

    def forward(self, module: GraphModule, _: Any) -> Boxed:
        return self._compile(module, True, user_outputs=self.user_outputs)

    def backward(self, module: GraphModule, _: Any) -> Boxed:
        return self._compile(module, True)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: CompilerConfig | Mapping[str, object] | None = None,
    name: str | None = None,
) -> Any:
    """A back end of Dynamo's: compiles one of its graphs, for inference or training."""
    if mode is not None and mode not in MODES:
        raise ArgumentError(f'there is no mode "{mode}"; the modes are {", ".join(MODES)}')
    fields = vars(options) if isinstance(options, CompilerConfig) else options or {}
    compilation = _Compilation(CompilerConfig(**fields))
    compiler = aot_autograd(
        fw_compiler=compilation.forward,
        bw_compiler=compilation.backward,
        inference_compiler=compilation.inference,
        partition_fn=compilation.partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    attention.keep_strides(module)
    with attention.capturing():
        return compiler(module, example_inputs)
