"""Sets up a new process to measure one model."""

import os
import sys
import tempfile

from bench.applications.catalogue import Plan, Row
from bench.binding import BUILD


def set_up_and_measure(name: str, plan: Plan, threads: int, is_cold: bool) -> Row:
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
