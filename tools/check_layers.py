"""Checks that every folder includes only what lies below it. Run it from the repository's root."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder may use. It may also use whatever those may.
USES = {
    "include/tenter": [],
    "src/base": ["include/tenter"],
    "src/graph": ["src/base"],
    "src/ops": ["src/graph"],
    "src/transform": ["src/ops"],
    "src/onnx": ["src/ops"],
    "src/aten": ["src/transform"],
    "src/schedule": ["src/graph"],
    "src/compute": ["src/schedule"],
    "src/reference": ["src/compute"],
    "src/lowered": ["src/base"],
    "src/kernel": ["src/compute", "src/lowered"],
    "src/render": ["src/lowered"],
    "src/runtime": ["src/base"],
    "src/formats": ["src/base"],
    "src/compile": ["src/kernel", "src/render", "src/runtime", "src/reference", "src/formats"],
    "src/export": ["src/compile"],
    "src/inspect": ["src/compile"],
    "src/tune": ["src/inspect"],
    "src/eval": ["src/inspect", "src/transform"],
    "src/device": ["src/eval"],
    "src/nn": ["src/eval", "src/formats"],
    "src/text": ["src/nn"],
    "src/flow": ["src/onnx", "src/compile"],
    "src/model": ["src/tune", "src/export", "src/aten", "src/flow", "src/eval", "src/formats"],
    "cli": ["include/tenter"],
    "python": ["include/tenter"],
    "examples": ["include/tenter"],
}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str | None:
    return next(
        (layer for layer in USES if path.resolve().is_relative_to(Path.cwd() / layer)), None
    )


def reach(layer: str) -> set[str]:
    return {layer}.union(*map(reach, USES[layer]))


def faults_in(source: Path) -> Iterator[str]:
    layer = layer_of(source)
    if layer is None:
        yield f"{source}: its folder has no place in tools/check_layers.py"
        return
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        places = (folder / match[1] for folder in (source.parent, Path("src"), Path("include")))
        header = next((place for place in places if place.exists()), None)
        if header and layer_of(header) not in reach(layer):
            yield f"{source}:{number}: {layer} may not include {match[1]}"


def main() -> int:
    roots = sorted({Path(layer).parts[0] for layer in USES})
    sources = [source for root in roots for source in sorted(Path(root).rglob("*.[ch]"))]
    faults = [fault for source in sources for fault in faults_in(source)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
