"""Stable Diffusion 1.5, from transformers' and diffusers' classes: tokens to a picture."""

import functools
from collections.abc import Mapping
from typing import Any

import diffusers
import torch
import transformers
from torch import Tensor

from bench.applications.application import Application, Calling, Network, Results
from bench.modules import disturb_neutral_parameters

GUIDANCE = 7.5
LATENT_SCALE = 0.18215

FULL: dict[str, dict[str, Any]] = {
    "text": {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12},
    "unet": {"cross_attention_dim": 768},
    "vae": {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2},
}
SMALL: dict[str, dict[str, Any]] = {
    "text": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1},
    "unet": {
        "cross_attention_dim": 32,
        "block_out_channels": (32, 32),
        "layers_per_block": 1,
        "norm_num_groups": 8,
        "attention_head_dim": 2,
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
        "mid_block_type": None,
        "up_block_types": ("UpBlock2D", "UpBlock2D"),
    },
    "vae": {"block_out_channels": (32, 32), "layers_per_block": 0, "norm_num_groups": 8},
}


def _networks(sizes: Mapping[str, dict[str, Any]]) -> dict[str, torch.nn.Module]:
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes["text"]))
    unet = diffusers.UNet2DConditionModel(**sizes["unet"])
    levels = len(sizes["vae"]["block_out_channels"])
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * levels,
        up_block_types=("UpDecoderBlock2D",) * levels,
        **sizes["vae"],
    )
    networks = {
        "text": Calling(text, lambda model, tokens: model(tokens)[0]),
        "unet": Calling(unet, lambda model, *inputs: model(*inputs, return_dict=False)[0]),
        "vae": torch.nn.Sequential(vae.post_quant_conv, vae.decoder),
    }
    for network in networks.values():
        disturb_neutral_parameters(network)
    return networks


def _sample(steps: int, networks: Mapping[str, Network], tokens: Tensor, noise: Tensor) -> Results:
    """DDIM with classifier-free guidance. The first row of tokens is the negative prompt."""
    scheduler = diffusers.DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        set_alpha_to_one=False,
        steps_offset=1,
    )
    scheduler.set_timesteps(steps, noise.device)
    text, latent = networks["text"](tokens), noise
    for time in scheduler.timesteps:
        plain, prompted = networks["unet"](torch.cat([latent] * 2), time, text).chunk(2)
        latent = scheduler.step(plain + GUIDANCE * (prompted - plain), time, latent).prev_sample
    return text, latent, networks["vae"](latent / LATENT_SCALE)


def stable_diffusion(small: bool) -> Application:
    side, steps = (8, 2) if small else (32, 3)
    return Application(
        f"{'two levels, 16x16' if small else 'version 1.5, 256x256'}, {steps} guided steps",
        _networks(SMALL if small else FULL),
        (torch.randint(49408, (2, 77)), torch.randn(1, 4, side, side)),
        functools.partial(_sample, steps),
    )
