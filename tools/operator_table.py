"""Writes the table of operators in docs/onnx.md from the importer's. Run it from the root."""

import re
from pathlib import Path

PAGE = Path("docs/onnx.md")
HEAD = "| Family | Operators |\n|---|---|\n"


def table(root: Path) -> str:
    source = (root / "src/onnx/operators.c").read_text()
    families = re.findall(r"^    /\* (.+) \*/\n((?:    .+\n)+)", source, re.MULTILINE)
    rows = [(family, re.findall(r'\{"(?:[\w.]+\.)?(\w+)"', lines)) for family, lines in families]
    return HEAD + "".join(f"| {family} | {', '.join(names)} |\n" for family, names in rows)


if __name__ == "__main__":
    PAGE.write_text(re.sub(re.escape(HEAD) + r"(\|.*\n)*", table(Path()), PAGE.read_text()))
