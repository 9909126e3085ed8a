"""Ahead-of-time export, as in export.h."""

import os
import re
import sys
from typing import Any, Literal

from tenter import _native
from tenter._errors import ArgumentError
from tenter._model import load

EMITS = ("c", "so", "stablehlo")  # in the order of tn_emit


def _emit_for(path: str) -> str:
    if re.search(r"\.so(\.[0-9]+)*$", path):
        return "so"
    return "stablehlo" if path.endswith(".mlir") else "c"


def export(
    source: Any,
    path: str | os.PathLike[str],
    *,
    emit: Literal["c", "so", "stablehlo"] | None = None,
    **options: object,
) -> None:
    """Compiles an ONNX model, given as to `load`, or a torch.export.ExportedProgram into files that
    need no Tenter to run.

    By default a path that ends in .so gets a shared library, one that ends in .mlir StableHLO, and
    any other a folder of C. The options are those that `tenter options` lists.
    """
    kind = emit or _emit_for(os.fsdecode(path))
    if kind not in EMITS:
        raise ArgumentError(f'emit cannot be "{kind}"; it takes {", ".join(EMITS)}')
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.nn.Module):
        raise TypeError("pass torch.export.export(module, example_inputs), not the module itself")
    if torch and isinstance(source, torch.export.ExportedProgram):
        from tenter._torch.export import export_program

        export_program(source, EMITS.index(kind), path, options)
    else:
        _native.export_model(load(source, **options)._native, EMITS.index(kind), path)
