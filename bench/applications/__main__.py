"""Runs whole applications in eager PyTorch and in Tenter, and fails if their results differ.

It prints a table in Markdown, in which a ratio above 1 favours Tenter. Each model has a process of
its own. TENTER_BUILD names the build folder; the default is build/.
"""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path

from bench.applications.catalogue import HEADING, MODELS, Plan, Row, markdown, with_rows
from bench.binding import BUILD
from bench.worker import in_new_process

TIMED_SECONDS = 2.0


def _measure(name: str, plan: Plan, threads: int, is_cold: bool) -> Row:
    sys.path.insert(0, str(BUILD / "python"))
    import torch
    import transformers

    from bench.applications.measure import measure

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as empty:
        if is_cold:
            os.environ["TENTER_CACHE_DIR"] = empty
        return measure(name, plan)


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
    plan = Plan(arguments.small, arguments.device, arguments.route, TIMED_SECONDS)
    page, failed = arguments.table, []
    print(HEADING, flush=True)
    for name in arguments.models or MODELS:
        try:
            row = in_new_process(_measure, name, plan, arguments.threads, arguments.cold)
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
