"""The HTML report, in Chromium. A script that is added to the page uses it as a person would."""

import html
import json
import re
import shutil
import subprocess

import pytest
from inspected import DIGITS, faulty_compiler

from tests.onnx.builder import Builder

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")

HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const textOf = (selector) => document.querySelector(selector).textContent;
const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
const tab = (name) => {
  click(all("#tabs button").find((each) => each.textContent === name));
  return textOf("#listing");
};
"""


def browse(tenter, page, script):
    """What the script's last expression comes to, once the page has loaded without an error."""
    path = tenter.new_path(".html")
    listener = "<script>var errors = []; onerror = (message) => errors.push(message);</script>"
    ending = f"""<script>{HELPERS}
      const answer = JSON.stringify([errors, script()]);
      function script() {{ {script} }}
      document.body.replaceChildren(document.createElement("output"));
      document.body.firstChild.textContent = answer;
    </script>"""
    path.write_text(page.replace("<title>", listener + "<title>", 1) + ending)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1500,900", "--dump-dom"]
    flags += ["--disable-background-networking", f"--user-data-dir={tenter.folder / 'browser'}"]
    dom = subprocess.run(
        ["chromium", *flags, path.as_uri()], capture_output=True, text=True, timeout=300
    )
    errors, answer = json.loads(html.unescape(re.search("<output>(.*)</output>", dom.stdout)[1]))
    assert errors == []
    return answer


def test_a_click_shows_a_kernel_and_a_failure_is_shown_first(tenter):
    path = tenter.new_path(".html")
    process = tenter(
        "inspect", *DIGITS, "--html", path, *faulty_compiler(tenter.folder, "contract, add")
    )
    assert process.returncode == 1
    page = path.read_text()
    assert not re.search(r"\b(src|href)=|url\(|@import", page)
    seen = browse(
        tenter,
        page,
        """
        const first = textOf("#chosen"), verdict = textOf("#verification p");
        const marks = ["timeline", "roofline", "memory"].map((id) => all(`#${id} .mark`).length);
        const box = all(".box").find((each) => each.textContent.includes("/3/Conv/4/Relu"));
        click(box.lastChild);
        const views = ["Operations", "Graph IR", "Lowered IR", "Source"].map(tab);
        click(all("#timeline .mark")[0]);
        return { first, verdict, marks, views, last: textOf("#chosen"), boxes: all(".box").length };
        """,
    )
    assert "contract" in seen["first"]
    assert seen["verdict"] == "The first failure is at /7/Gemm."
    assert seen["marks"][0] == 2 * seen["boxes"]
    assert min(seen["marks"]) > 3
    operations, graph, lowered, source = seen["views"]
    assert operations == "/3/Conv\n/4/Relu"
    assert "= contract %" in graph
    assert "accumulator" in lowered
    assert "void contract_" in source
    assert seen["last"].startswith("#0 ")


def test_two_thousand_nodes_with_any_names_can_be_searched(tenter):
    name = '</script><img src=x onerror="errors.push(1)"><!--<script>'
    m = Builder()
    x, weights = m.random(8, 16), m.name_of(m.values(16, 16) / 4)
    for n in range(1000):
        x = m.Tanh(m.MatMul(x, weights), name=name if n == 900 else f"tanh {n}")
    page = tenter.output_of("inspect", "--html", *tenter.arguments(m.output(x).model()))
    seen = browse(
        tenter,
        page,
        """
        const search = document.querySelector("#search");
        search.value = "<IMG";
        search.dispatchEvent(new Event("input"));
        const frameOf = (selector) => all(selector)[0].getBoundingClientRect();
        const [box, pane] = [frameOf(".box.chosen"), frameOf("#graph")];
        return {
          boxes: all(".box").length,
          lit: all(".box:not(.dimmed)").length,
          isInView: box.top >= pane.top && box.bottom <= pane.bottom,
          operations: tab("Operations").split("\\n"),
          images: all("img").length,
        };
        """,
    )
    assert seen.pop("operations")[-1] == name
    assert seen == {"boxes": 1000, "lit": 1, "isInView": True, "images": 0}
