import re

from library import ROOT, declarations, header


def test_the_page_names_every_operation_and_no_other():
    named = set(re.findall(r"`tn_(\w+)", (ROOT / "docs" / "operations.md").read_text()))
    assert set(declarations(header("ops"))) <= named
    assert named <= set(re.findall(r"\btn_(\w+)", header("tensor", "transform", "ops")))
