"""Runs whole applications in eager PyTorch and in Tenter, and fails if their results differ.

It prints a table in Markdown, in which a ratio above 1 favours Tenter. Each model has a process of
its own. TENTER_BUILD names the build folder; the default is build/.
"""

import argparse
import os
import sys
import traceback
from pathlib import Path

from bench.applications.catalogue import HEADING, MODELS, Plan, markdown, with_rows
from bench.applications.process import set_up_and_measure
from bench.worker import in_new_process


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.applications", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--small", action="store_true", help="the configurations of the tests")
    parser.add_argument("--route", choices=["torch.compile", "onnx"], help="for every model")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cold", action="store_true", help="start with an empty kernel cache")
    parser.add_argument("--table", type=Path, metavar="PAGE", help="put the rows in this page too")
    arguments = parser.parse_args()
    for name in arguments.models:
        if name not in MODELS:
            parser.error(f'there is no model "{name}"; the models are {", ".join(MODELS)}')
    return arguments


def main() -> int:
    arguments = _arguments()
    plan = Plan(arguments.small, arguments.device, arguments.route, 0.1 if arguments.small else 2)
    page, failed = arguments.table, []
    print(HEADING, flush=True)
    for name in arguments.models or MODELS:
        try:
            row = in_new_process(set_up_and_measure, name, plan, arguments.threads, arguments.cold)
        except Exception:  # the other models still run
            traceback.print_exc()
            failed.append(name)
            continue
        print(markdown(row), flush=True)
        failed += [] if row.matches else [name]
        if page:
            page.write_text(with_rows(page.read_text() if page.exists() else "", [row]))
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
