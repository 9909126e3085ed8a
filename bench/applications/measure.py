"""Runs one application on both sides."""

import importlib
import re
import statistics
import time
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch._dynamo.utils import counters

import tenter
from bench.applications.application import Application, Network, Results
from bench.applications.catalogue import MODELS, Plan, Row
from bench.applications.routes import ROUTES

PAUSE_SECONDS = 0.25  # for the last turn's threads to stop spinning
TURNS = 3


def _make(name: str, plan: Plan) -> tuple[Application, list[Any]]:
    module, maker = MODELS[name].maker.split(".")
    make = getattr(importlib.import_module(f"bench.applications.{module}"), maker)
    torch.manual_seed(0)
    application = make(plan.small)
    for network in application.networks.values():
        network.eval().to(plan.device)
    return application, [x.to(plan.device) for x in application.inputs]


def _fallbacks(caught: list[warnings.WarningMessage]) -> list[str]:
    """Where Dynamo breaks a graph, PyTorch runs something that Tenter never sees."""
    listings = " ".join(str(x.message) for x in caught if x.category is tenter.FallbackWarning)
    breaks = sum(counters["graph_break"].values())
    operators = sorted(set(re.findall(r"(\w+\.[\w.]+) \(", listings)))
    return operators + [f"{breaks} graph breaks"] * bool(breaks)


def measure(name: str, plan: Plan) -> Row:
    def run(networks: Mapping[str, Network]) -> tuple[float, Results]:
        start = time.perf_counter()
        with torch.no_grad():
            results = [x.cpu() for x in application.drive(networks, *inputs)]
        return time.perf_counter() - start, results

    application, inputs = _make(name, plan)
    route = plan.route or MODELS[name].route
    ours = {part: ROUTES[route](network) for part, network in application.networks.items()}
    expected = run(application.networks)[1]
    counters.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first_seconds, actual = run(ours)
    verdict = application.judge(actual, expected)

    sides: list[tuple[Mapping[str, Network], list[float]]] = [
        (application.networks, []),
        (ours, []),
    ]
    for turn in range(1, TURNS + 1):
        for networks, times in sides:
            if not times or sum(times) < plan.seconds:
                time.sleep(PAUSE_SECONDS if plan.seconds else 0)
                times.append(run(networks)[0])
            while sum(times) < plan.seconds * turn / TURNS:
                times.append(run(networks)[0])
    eager_seconds, seconds = (statistics.median(times) for _, times in sides)
    export_seconds = sum(network.export_seconds for network in ours.values())
    return Row(
        name,
        application.size,
        application.is_pretrained,
        route,
        *verdict,
        _fallbacks(caught),
        first_seconds - export_seconds - seconds,
        eager_seconds,
        seconds,
    )
