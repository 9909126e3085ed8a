"""The benchmark architectures as PyTorch modules, as ONNX files, and their inputs.

Weights are pretrained ones from the Hugging Face hub, or seeded random ones where there is no
network. Exports are kept in a folder and made once.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

Exporter = Literal["dynamo", "torchscript"]
Inputs = dict[str, NDArray[Any]]

TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
MINILM_SIZES = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


@dataclass(frozen=True)
class Architecture:
    repository: str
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
}


class FirstOutput(torch.nn.Module):
    """Gives a transformers model positional inputs and one output."""

    def __init__(self, model: torch.nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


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


def _disturb_neutral_parameters(model: torch.nn.Module) -> None:
    """Fresh biases are 0 and norm scales 1, which would hide mistakes and let exporters drop them."""
    with torch.no_grad():
        for name, value in model.state_dict().items():
            if value.ndim == 1 and value.is_floating_point():
                value.add_(0.05 * torch.randn_like(value))
                if name.endswith("layer.2.normalization.weight"):
                    value.mul_(0.3)  # keeps a deep residual stack's activations in range


def make_module(name: str, pretrained: bool) -> torch.nn.Module:
    architecture = ARCHITECTURES[name]
    kind = getattr(transformers, architecture.module)
    torch.manual_seed(0)
    if pretrained:
        model = kind.from_pretrained(architecture.repository)
    else:
        model = kind(kind.config_class(**architecture.sizes))
        _disturb_neutral_parameters(model)
    model.config.use_cache = False
    return FirstOutput(model, architecture.inputs).eval()


def _export(name: str, pretrained: bool, exporter: Exporter, path: Path) -> None:
    example = make_inputs(name, batch=2, tokens=24)
    arguments = tuple(torch.from_numpy(value) for value in example.values())
    axes = {0: "batch"} if "pixel_values" in example else {0: "batch", 1: "tokens"}
    options: dict[str, Any] = (
        {"dynamo": True, "dynamic_shapes": (tuple(axes for _ in example),), "verbose": False}
        if exporter == "dynamo"
        else {"dynamo": False, "dynamic_axes": dict.fromkeys(example, axes), "opset_version": 14}
    )
    module = make_module(name, pretrained)
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, arguments, path, input_names=list(example), **options)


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
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        _export(name, pretrained, exporter, unfinished / "model.onnx")
        unfinished.rename(folder)
    return folder / "model.onnx"
