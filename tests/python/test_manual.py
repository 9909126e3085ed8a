"""The examples of docs/python.md, as one script."""

import re
import subprocess
import sys

from tests.conftest import ROOT


def test_the_examples_run():
    page = (ROOT / "docs/python.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(examples) >= 5
    subprocess.run([sys.executable, "-c", "\n".join(examples)], cwd=ROOT, check=True)
