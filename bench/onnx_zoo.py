"""Models that exercise the ONNX importer: control flow, quantisation, caches and post-processing.

Each has a maker, which returns the path of its file, and a function that gives inputs for a seed.
Files are kept in the zoo's folder and made once; only that needs PyTorch.
"""

import contextlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.zoo import Inputs, make_inputs, model_folder

T5_LAYERS, T5_HEADS, T5_HEAD_FEATURES, T5_FEATURES = 8, 6, 64, 512
T5_CACHE = [f"{part}_{n}" for n in range(T5_LAYERS) for part in ("k", "v", "cross_k", "cross_v")]


class Entry(NamedTuple):
    make: Callable[[Path], None]
    inputs: Callable[[int], Inputs]


def _export(module: Any, inputs: Inputs, axes: dict[str, dict[int, str]], path: Path) -> None:
    import torch

    arguments = tuple(torch.from_numpy(value) for value in inputs.values())
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr), torch.no_grad():
        warnings.simplefilter("ignore")
        options = {"input_names": list(inputs), "dynamic_axes": axes, "opset_version": 17}
        torch.onnx.export(module.eval(), arguments, path, dynamo=False, **options)


def _module(inner: Any, forward: Callable[..., Any]) -> Any:
    import torch

    module = torch.nn.Module()
    module.inner = inner
    module.forward = forward
    return module


# ---- Text


def _text(seed: int) -> Inputs:
    inputs = make_inputs("minilm", 1, 128 - 9 * seed, seed)
    return {"input_ids": inputs["input_ids"] % 28000, "attention_mask": inputs["attention_mask"]}


def _export_text(model: Any, forward: Callable[..., Any], path: Path) -> None:
    inputs = {name: value.repeat(2, axis=0) for name, value in _text(9).items()}
    inputs["attention_mask"][1, 30:] = 0
    axes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    _export(_module(model, forward), inputs, axes, path)


def _squad(path: Path) -> None:
    from transformers import AutoModelForQuestionAnswering as Kind

    model = Kind.from_pretrained("distilbert/distilbert-base-cased-distilled-squad")
    _export_text(model, lambda tokens, mask: model(tokens, mask).to_tuple(), path)


def _flan_t5() -> Any:
    from transformers import T5ForConditionalGeneration

    return T5ForConditionalGeneration.from_pretrained("google/flan-t5-small")


def _t5_encoder(path: Path) -> None:
    encoder = _flan_t5().encoder
    _export_text(encoder, lambda tokens, mask: encoder(tokens, mask)[0], path)


def _t5_step(seed: int) -> Inputs:
    random, source, past = np.random.default_rng(seed), 64 - 5 * seed, 16 + seed
    inputs: Inputs = {
        "input_ids": random.integers(0, 30000, (1, 1)),
        "encoded": random.standard_normal((1, source, T5_FEATURES), np.float32),
        "mask": np.ones((1, source), np.int64),
    }
    for name in T5_CACHE:
        shape = (1, T5_HEADS, source if "cross" in name else past, T5_HEAD_FEATURES)
        inputs[name] = 0.3 * random.standard_normal(shape, np.float32)
    return inputs


def _t5_decoder(path: Path) -> None:
    from transformers import DynamicCache, EncoderDecoderCache

    model = _flan_t5()

    def step(tokens: Any, encoded: Any, mask: Any, *past: Any) -> tuple[Any, ...]:
        own, cross = DynamicCache(), DynamicCache()
        for n in range(T5_LAYERS):
            own.update(past[4 * n], past[4 * n + 1], n)
            cross.update(past[4 * n + 2], past[4 * n + 3], n)
        logits = model(
            attention_mask=mask,
            decoder_input_ids=tokens,
            encoder_outputs=(encoded,),
            past_key_values=EncoderDecoderCache(own, cross),
        ).logits
        return logits, *[part for layer in own.layers for part in (layer.keys, layer.values)]

    axes = {name: {0: "batch", 2: "source" if "cross" in name else "past"} for name in T5_CACHE}
    axes |= {name: {0: "batch", 1: "source"} for name in ("encoded", "mask")}
    _export(_module(model, step), _t5_step(3), axes | {"input_ids": {0: "batch"}}, path)


def _minilm_int8(path: Path) -> None:
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def _series(seed: int) -> Inputs:
    return {"x": np.random.default_rng(seed).standard_normal((128 - seed, 1, 256), np.float32)}


def _lstm(path: Path) -> None:
    import torch

    torch.manual_seed(0)
    lstm = torch.nn.LSTM(256, 256, num_layers=2, bidirectional=True)
    _export(_module(lstm, lambda x: lstm(x)[0]), _series(0), {"x": {0: "tokens", 1: "batch"}}, path)


# ---- Detection

SIDE = 480


def _image(seed: int) -> Inputs:
    """Blocks of colour under noise, so that scores are seldom near each other."""
    random = np.random.default_rng(seed)
    blocks = np.kron(random.random((3, SIDE // 32, SIDE // 32)), np.ones((32, 32)))
    return {"image": (0.8 * blocks + 0.2 * random.random(blocks.shape)).astype(np.float32)}


def _detector(name: str, path: Path, **options: object) -> None:
    """Seeded, with norms that have learnt one batch's statistics."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.get_model(
        name, weights_backbone=None, min_size=SIDE, max_size=SIDE, **options
    )
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, 128, 128)], model.backbone)
    forward = lambda image: tuple(model([image])[0].values())  # noqa: E731
    _export(_module(model, forward), _image(0), {}, path)


MODELS = {
    "distilbert-squad": Entry(_squad, _text),
    "flan-t5-encoder": Entry(_t5_encoder, _text),
    "flan-t5-decoder": Entry(_t5_decoder, _t5_step),
    "minilm-int8": Entry(_minilm_int8, lambda seed: make_inputs("minilm", 1, 128 - seed, seed)),
    "lstm": Entry(_lstm, _series),
    "retinanet": Entry(
        lambda path: _detector("retinanet_resnet50_fpn", path, score_thresh=0.02), _image
    ),
    "mask-rcnn": Entry(
        lambda path: _detector("maskrcnn_resnet50_fpn", path, box_score_thresh=0.02), _image
    ),
}


def onnx_file(name: str) -> Path:
    path = model_folder() / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        MODELS[name].make(path.with_suffix(".unfinished"))
        path.with_suffix(".unfinished").rename(path)
    return path
