"""Layers, optimisers and a GPT's training against PyTorch. Weights cross in checkpoints."""

import math
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.full


@pytest.fixture(scope="module", autouse=True)
def pytorch():
    """Collecting the tests must not need PyTorch."""
    global torch, nn, safetensors
    import safetensors.torch
    import torch
    from torch import nn

    torch.manual_seed(0)


@pytest.fixture(scope="module")
def twin(programs):
    return programs.build(Path(__file__).with_name("twin.c"))


def perceptron():
    return nn.Sequential(nn.Linear(16, 24), nn.Tanh(), nn.Linear(24, 8, bias=False))


def attention(key_rows=16):
    net = nn.MultiheadAttention(16, 4, batch_first=True)
    net.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(16 + 2 * key_rows, 16)))
    net.in_proj_bias = nn.Parameter(torch.zeros(16 + 2 * key_rows))
    return net


def attend(root, source, reach):
    hidden = torch.ones(root.x.shape[1], source.shape[1], dtype=bool).triu(reach + 1)
    return root.net(root.x, source, source, attn_mask=hidden, need_weights=False)[0]


def attend_in_groups(root):
    projected = nn.functional.linear(root.x, root.net.in_proj_weight, root.net.in_proj_bias)
    parts = [part.unflatten(2, (-1, 4)).transpose(1, 2) for part in projected.split([16, 8, 8], 2)]
    heads = nn.functional.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True)
    return root.net.out_proj(heads.transpose(1, 2).flatten(2))


def recur(root):
    is_lstm = isinstance(root.net, nn.LSTM)
    y, state = root.net(root.x, (root.hidden, root.cell) if is_lstm else root.hidden)
    return torch.cat([part.flatten() for part in [y, *state]])


def layer_case(name):
    """The network, the shapes of the inputs, and how to run it if not on x alone."""
    images, maps, tokens, series = (2, 8, 7, 6), (3, 6, 4, 5), (2, 5, 16), (2, 3, 5)
    states = {"x": series, "hidden": (4, 2, 8), "cell": (4, 2, 8)}
    bare = {"bias": False, "batch_first": True}
    deep = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    cases = {
        "linear": (perceptron(), tokens, None),
        "convolution_1d": (nn.Conv1d(8, 24, 3, dilation=2, groups=2), (2, 8, 9), None),
        "convolution_2d": (nn.Conv2d(8, 24, (3, 2), 2, 1), images, None),
        "convolution_3d": (nn.Conv3d(8, 24, 2, bias=False), (2, 8, 3, 4, 3), None),
        "convolution_transposed": (nn.ConvTranspose2d(8, 24, (3, 2), 2, 1, 1, 2), images, None),
        "embedding": (nn.Embedding(9, 32), (3, 7, 9), lambda my: my.net(my.x.argmax(-1))),
        "norm_batch": (nn.BatchNorm2d(6), maps, None),
        "norm_bare_batch": (nn.BatchNorm2d(6, 0.1, 0.5, affine=False), maps, None),
        "norm_group": (nn.GroupNorm(3, 6), maps, None),
        "norm_layer": (nn.LayerNorm(5), maps, None),
        "norm_rms": (nn.RMSNorm(5), maps, None),
        "attention_causal": (attention(), tokens, lambda my: attend(my, my.x, 0)),
        "attention_grouped": (attention(key_rows=8), tokens, attend_in_groups),
        "attention_cross": (
            attention(),
            {"x": tokens, "source": (2, 7, 16)},
            lambda my: attend(my, my.source, 1),
        ),
        "recurrent_lstm": (nn.LSTM(5, 8, **bare), series, lambda my: my.net(my.x)[0]),
        "recurrent_gru": (nn.GRU(5, 8, **bare), series, lambda my: my.net(my.x)[0]),
        "recurrent_deep_lstm": (nn.LSTM(5, 8, **deep), states, recur),
        "recurrent_deep_gru": (nn.GRU(5, 8, **deep), states, recur),
    }
    net, inputs, run = cases[name]
    root = nn.ModuleDict({"net": net})
    for key, shape in (inputs if isinstance(inputs, dict) else {"x": inputs}).items():
        root.register_parameter(key, nn.Parameter(torch.zeros(shape)))
    return root, run or (lambda my: my.net(my.x))


def assert_same_distributions(ours, theirs):
    assert {key: (x.shape, x.dtype) for key, x in ours.items()} == {
        key: (x.shape, x.dtype) for key, x in theirs.items()
    }
    for key, x in theirs.items():
        if x.min() == x.max():
            assert torch.equal(ours[key], x), key
        else:
            spread = 4 / math.sqrt(x.numel())
            assert abs(math.log(ours[key].std() / x.std())) < spread, key
            assert abs(ours[key].mean()) < spread * x.std(), key


def exchange(programs, twin, name, root, folder, device):
    """Sends random weights to the twin, and returns what it made of them."""
    fresh = {key: x.clone() for key, x in root.state_dict().items()}
    for parameter in root.parameters():
        parameter.data += torch.randn_like(parameter) * 0.3
    safetensors.torch.save_file(root.state_dict(), folder / "given")
    programs.run(twin, name, folder, device=device)
    assert_same_distributions(safetensors.torch.load_file(folder / "fresh"), fresh)
    return safetensors.torch.load_file(folder / "result")


def assert_close(ours, theirs, tolerance):
    for key, expected in theirs.items():
        error = (ours[key].double() - expected).abs().max()
        assert ours[key].shape == expected.shape, key
        assert error <= tolerance * (1 + expected.abs().max()), key


LAYERS = """linear convolution_1d convolution_2d convolution_3d convolution_transposed embedding
    norm_batch norm_bare_batch norm_group norm_layer norm_rms attention_causal attention_grouped
    attention_cross recurrent_lstm recurrent_gru recurrent_deep_lstm recurrent_deep_gru
    bf16:convolution_2d bf16:attention_causal bf16:recurrent_lstm"""


@pytest.mark.parametrize("name", LAYERS.split())
def test_a_layer(programs, twin, tmp_path, compiling_device, name):
    root, run = layer_case(name.removeprefix("bf16:"))
    ours = exchange(programs, twin, name, root, tmp_path, compiling_device)
    theirs = {"trained": run(root)}
    theirs["trained"].sin().sum().backward()
    for key, x in root.named_parameters():
        gradient = torch.zeros_like(x) if x.grad is None else x.grad
        theirs[f"gradient of {key.replace('.', '/')}"] = gradient
    theirs |= {"evaluated": run(root.eval()), **root.state_dict()}
    assert set(ours) == set(theirs)
    assert_close(ours, theirs, 3e-2 if "bf16" in name else 2e-5)
    if "bf16" in name:
        assert all(x.dtype == torch.float32 for key, x in ours.items() if "net" in key)
        assert (ours["trained"] - theirs["trained"]).abs().max() > 1e-5


@pytest.mark.parametrize("name", ["sgd", "momentum", "nesterov", "adam", "adamw"])
def test_an_optimiser(programs, twin, tmp_path, compiling_device, name):
    root, run = layer_case("linear")
    ours = exchange(programs, twin, name, root, tmp_path, compiling_device)
    weight, bias, other = everything = list(root.net.parameters())
    groups = [{"params": [weight, other]}, {"params": [bias], "weight_decay": 0}]
    optimizer = {
        "sgd": torch.optim.SGD(everything, 0.01),
        "momentum": torch.optim.SGD(everything, 0.01, momentum=0.9, weight_decay=0.1),
        "nesterov": torch.optim.SGD(everything, 0.01, momentum=0.8, nesterov=True),
        "adam": torch.optim.Adam(everything, 0.01, weight_decay=0.1),
        "adamw": torch.optim.AdamW(groups, 0.01, (0.9, 0.9), eps=0.1, weight_decay=0.5),
    }[name]
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6, 0.001)
    for _ in range(6):
        optimizer.zero_grad()
        run(root).sin().sum().backward()
        nn.utils.clip_grad_norm_(everything, 2 if name == "momentum" else math.inf)
        optimizer.step()
        schedule.step()
    theirs = {**root.state_dict(), "tenter.optimizer.step": torch.tensor(6)}
    for key, parameter in root.net.named_parameters():
        for role, value in optimizer.state[parameter].items():
            if role != "step":
                theirs[f"tenter.optimizer.{key}.{role}"] = value
    assert set(ours) == {*theirs, "tenter.random"}
    assert_close(ours, theirs, 2e-5)


# ---- The example train_gpt, with its batches and its schedule


def scramble(number):
    bits = (number + 1) * 0x9E3779B97F4A7C15 % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def gpt(layers, width, heads, context):
    def group(**children):
        return nn.ModuleDict(children)

    def block():
        mixer = nn.MultiheadAttention(width, heads, batch_first=True)
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        return group(
            attention=group(norm=nn.LayerNorm(width), heads=mixer),
            mlp=group(norm=nn.LayerNorm(width), up=up, down=down),
        )

    return group(
        tokens=nn.Embedding(256, width),
        positions=nn.Embedding(context, width),
        blocks=nn.ModuleList(block() for _ in range(layers)),
        head=group(norm=nn.LayerNorm(width)),
    )


def gpt_loss(model, passages):
    x = model.tokens(passages[:, :-1]) + model.positions.weight
    hidden = torch.ones(x.shape[1], x.shape[1], dtype=bool).triu(1)
    for block in model.blocks:
        normed = block.attention.norm(x)
        x = x + block.attention.heads(normed, normed, normed, attn_mask=hidden)[0]
        inner = nn.functional.gelu(block.mlp.up(block.mlp.norm(x)), approximate="tanh")
        x = x + block.mlp.down(inner)
    logits = model.head.norm(x) @ model.tokens.weight.T
    return nn.functional.cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())


def test_fifty_steps_of_a_gpt_follow_the_same_curve(programs, tmp_path, compiling_device):
    sizes, batch = {"layers": 2, "width": 32, "heads": 4, "context": 24}, 4
    text, path = Path(__file__), tmp_path / "gpt.safetensors"
    words = [text, f"--batch={batch}", "--sample=0", f"--checkpoint={path}"]
    words += [f"--{name}={size}" for name, size in sizes.items()]
    programs.run("train_gpt", *words, "--steps=0", device=compiling_device)
    model, saved = gpt(**sizes), safetensors.torch.load_file(path)
    model.load_state_dict({key: x for key, x in saved.items() if not key.startswith("tenter.")})
    done = programs.run("train_gpt", *words, "--steps=50", device=compiling_device)

    groups = [
        {"params": [x for x in model.parameters() if x.dim() == rank], "weight_decay": decay}
        for rank, decay in [(2, 0.1), (1, 0.0)]
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    data, length = torch.tensor(list(text.read_bytes())), sizes["context"]
    smoothed = [0.0]
    for step in range(50):
        starts = [scramble(step * batch + n) % (len(data) - length) for n in range(batch)]
        loss = gpt_loss(model, torch.stack([data[at : at + length + 1] for at in starts]))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = 3e-3 * (step + 1) / 50 * (0.55 + 0.45 * math.cos(math.pi * step / 1000))
        optimizer.step()
        smoothed.append(smoothed[-1] + (loss.item() - smoothed[-1]) / min(step + 1, 20))

    curve = [float(loss) for loss in re.findall(r"loss (\S+),", done.stderr)]
    assert curve == pytest.approx(smoothed[5::5], abs=1e-3)
    assert float(done.stdout.removeprefix("loss=")) == pytest.approx(smoothed[-1], abs=1e-4)
    assert curve[-1] < curve[0] - 0.5
    # The keys' bias has no gradient but rounding errors, which Adam magnifies.
    weights = {key: x for key, x in model.state_dict().items() if "in_proj_bias" not in key}
    assert_close(safetensors.torch.load_file(path), weights, 1e-3)
