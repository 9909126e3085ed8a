"""The architectures that the torch.compile back end is tested and timed on, with seeded weights.

A small one has every kind of layer that the full one has. Where torchvision is missing, the image
models are those of transformers.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch
import transformers

from bench.modules import FirstOutput, disturb_neutral_parameters

IMAGE_MODELS = ("resnet50", "efficientnet_b0", "vit")
TEXT_MODELS = ("bert", "gpt2", "llama")
NAMES = IMAGE_MODELS + TEXT_MODELS

SMALL_ENCODER = {
    "hidden_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 96,
}
# The shape of SmolLM2-135M.
LLAMA = {
    "hidden_size": 576,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 1536,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
SMALL_VOCABULARY = {"vocab_size": 200, "bos_token_id": 0, "eos_token_id": 0}

# The class, the full configuration and the small one.
TRANSFORMERS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "bert": ("BertModel", {}, SMALL_ENCODER | {"vocab_size": 200}),
    "gpt2": ("GPT2LMHeadModel", {}, {"n_embd": 64, "n_layer": 1, "n_head": 4} | SMALL_VOCABULARY),
    "llama": (
        "LlamaForCausalLM",
        LLAMA,
        SMALL_ENCODER | SMALL_VOCABULARY | {"num_key_value_heads": 2},
    ),
    "vit": ("ViTForImageClassification", {}, SMALL_ENCODER | {"image_size": 32, "patch_size": 8}),
    "resnet50": (
        "ResNetForImageClassification",
        {},
        {"depths": [1, 1], "hidden_sizes": [32, 64], "embedding_size": 16},
    ),
    "efficientnet_b0": (
        "EfficientNetForImageClassification",
        {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280},
        {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320},
    ),
}


def _from_torchvision(name: str, small: bool) -> torch.nn.Module:
    from torchvision import models

    if not small:
        return models.get_model("vit_b_16" if name == "vit" else name)
    if name == "vit":
        return models.VisionTransformer(32, 8, 1, 4, 64, 96, num_classes=10)
    if name == "resnet50":
        model = models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], 10, width_per_group=16)
        model.layer3 = model.layer4 = torch.nn.Identity()
        model.fc = torch.nn.Linear(512, 10)
        return model
    stage = models.efficientnet.MBConvConfig
    stages = [stage(1, 3, 1, 16, 16, 1), stage(6, 5, 2, 16, 24, 1)]
    return models.EfficientNet(stages, dropout=0.2, num_classes=10, last_channel=64)


def _from_transformers(name: str, small: bool) -> torch.nn.Module:
    kind_name, full_sizes, small_sizes = TRANSFORMERS[name]
    kind = getattr(transformers, kind_name)
    model = kind(kind.config_class(**small_sizes if small else full_sizes))
    model.config.use_cache = False
    inputs = ("pixel_values",) if name in IMAGE_MODELS else ("input_ids", "attention_mask")
    return FirstOutput(model, inputs)


def make_model(name: str, small: bool = False) -> torch.nn.Module:
    """It is in training mode, with its dropout on."""
    torch.manual_seed(0)
    has_torchvision = name in IMAGE_MODELS and importlib.util.find_spec("torchvision")
    make: Callable[[str, bool], Any] = _from_torchvision if has_torchvision else _from_transformers
    model = make(name, small)
    disturb_neutral_parameters(model)
    if name == "vit" and has_torchvision:
        torch.nn.init.normal_(model.heads.head.weight, std=0.02)  # it starts as zeros
    if name in IMAGE_MODELS:
        torch.optim.swa_utils.update_bn([make_inputs(name, 4, small)[0]], model)
    return model


def make_inputs(name: str, batch: int, small: bool = False, tokens: int = 0) -> tuple[Any, ...]:
    """In a batch of text, every other row ends in padding."""
    random = torch.Generator().manual_seed(tokens)
    if name in IMAGE_MODELS:
        side = 32 if small else 224
        return (torch.randn(batch, 3, side, side, generator=random),)
    tokens = tokens or (24 if small else 128)
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[1::2, tokens - tokens // 4 :] = 0
    return torch.randint(200 if small else 30000, (batch, tokens), generator=random), mask


def switch_dropout_off(model: torch.nn.Module) -> None:
    """Batch norms go on training."""
    for module in model.modules():
        module.training = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
