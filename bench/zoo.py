"""The benchmark architectures as ONNX files, and their inputs.

Weights are pretrained ones from the Hugging Face hub, or seeded random ones where there is no
network. Exports are kept in a folder and made once; only they need PyTorch.
"""

from __future__ import annotations

import fcntl
import multiprocessing
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Exporter = Literal["dynamo", "torchscript"]
Array = NDArray[Any]
Inputs = dict[str, Array]

TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
MINILM_SIZES = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


@dataclass(frozen=True)
class Architecture:
    repository: str | None  # None for one of torchvision's, whose weights are always seeded
    module: str
    inputs: tuple[str, ...]
    sizes: dict[str, int] = field(default_factory=dict)
    published: tuple[str, str] | None = None  # repository and path of a ready ONNX file


ARCHITECTURES = {
    "resnet50": Architecture(
        "microsoft/resnet-50",
        "ResNetForImageClassification",
        ("pixel_values",),
        {"num_labels": 1000},
    ),
    "minilm": Architecture(
        "sentence-transformers/all-MiniLM-L6-v2",
        "BertModel",
        TEXT_INPUTS,
        MINILM_SIZES,
        published=("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    ),
    "vit": Architecture(
        "google/vit-base-patch16-224",
        "ViTForImageClassification",
        ("pixel_values",),
        {"num_labels": 1000},
    ),
    "gpt2": Architecture("openai-community/gpt2", "GPT2LMHeadModel", TEXT_INPUTS[:2]),
    "bert": Architecture("google-bert/bert-base-uncased", "BertModel", TEXT_INPUTS),
    "mobilenet": Architecture(None, "mobilenet_v2", ("pixel_values",)),
    "efficientnet": Architecture(None, "efficientnet_b0", ("pixel_values",)),
}


def make_inputs(name: str, batch: int, tokens: int = 128, seed: int = 0) -> Inputs:
    """Random inputs. In a batch of text, every other row ends in padding."""
    random = np.random.default_rng(seed)
    names = ARCHITECTURES[name].inputs
    if names == ("pixel_values",):
        return {"pixel_values": random.standard_normal((batch, 3, 224, 224), dtype=np.float32)}
    mask = np.ones((batch, tokens), dtype=np.int64)
    mask[1::2, tokens - tokens // 4 :] = 0
    values: Inputs = {
        "input_ids": random.integers(1000, 30000, (batch, tokens)),
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, (batch, tokens)),
    }
    return {key: values[key] for key in names}


def model_folder() -> Path:
    default = Path.home() / ".cache" / "tenter-models"
    return Path(os.environ.get("ZOO_FOLDER", default))


def onnx_file(name: str, pretrained: bool, exporter: Exporter | None = None) -> Path:
    """The model as an ONNX file: the published one if there is one and no exporter is named."""
    published = ARCHITECTURES[name].published
    if pretrained and published and exporter is None:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*published))
    exporter = exporter or "dynamo"
    folder = model_folder() / f"{name}-{'pretrained' if pretrained else 'seeded'}-{exporter}"
    if folder.exists():
        return folder / "model.onnx"
    from bench.modules import export

    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another process may be at it
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            export(name, pretrained, exporter, unfinished / "model.onnx")
            unfinished.rename(folder)
    return folder / "model.onnx"


def onnx_files(
    names: Sequence[str], pretrained: bool, exporter: Exporter | None = None
) -> Iterator[tuple[str, Path]]:
    """As onnx_file, side by side, yielding each model as soon as it is ready."""
    workers = min(len(names), os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        jobs = {pool.submit(onnx_file, name, pretrained, exporter): name for name in names}
        for job in as_completed(jobs):
            yield jobs[job], job.result()


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected value; infinite for a NaN."""
    if actual.shape != expected.shape or np.isnan(actual).any():
        return float("inf")
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
