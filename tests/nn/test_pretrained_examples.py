"""classify against PyTorch, on the weights that timm, torchvision and transformers save."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.nn.pictures import classify, fill_folder, scene
from tests.nn.test_examples import accuracy_in

pytestmark = pytest.mark.full

PHOTOGRAPH = Path("/usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg")
long = pytest.mark.long


def download(repository):
    from huggingface_hub import snapshot_download

    return snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])


def from_transformers(folder):
    """A model, and what prepares a picture for it."""
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(folder).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return (lambda x: model(x).logits), (
        lambda x: processor(x, return_tensors="pt").pixel_values[0]
    )


def from_timm(folder):
    import timm

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def assert_agrees(programs, paths, peer, *flags, **options):
    import torch

    model, prepare = peer
    answers = classify(programs, paths, *flags, **options)
    for path, (number, _, logits) in zip(paths, answers, strict=True):
        with torch.no_grad():
            expected = model(prepare(Image.open(path))[None])[0].numpy()
        # stb rounds a JPEG's pixels in its own way, as transformers does those that it enlarges.
        tolerance = {"grace_hopper.jpg": 3e-2, "small.png": 3e-3}.get(path.name, 2e-4)
        assert np.abs(logits - expected).max() < tolerance * np.ptp(expected), path
        assert number == expected.argmax()
    return answers


@pytest.mark.parametrize(
    ("repository", "flags"),
    [
        ("microsoft/resnet-50", []),
        pytest.param("google/vit-base-patch16-224", ["--model=vit"], marks=long),
        pytest.param("timm/resnet18.a1_in1k", ["--size=18"], marks=long),
        pytest.param("timm/resnet50.a1_in1k", ["--weights=timm/resnet50.a1_in1k"], marks=long),
    ],
)
def test_a_pretrained_network_knows_a_photograph(programs, tmp_path, repository, flags):
    if not PHOTOGRAPH.exists():
        pytest.skip("the package python-matplotlib-data is not installed")
    download("microsoft/resnet-50")  # which has the labels
    peer = (from_timm if repository.startswith("timm/") else from_transformers)(
        download(repository)
    )
    paths = [PHOTOGRAPH, tmp_path / "whole.png", tmp_path / "small.png"]
    Image.open(PHOTOGRAPH).save(paths[1])
    Image.open(PHOTOGRAPH).resize((150, 122)).save(paths[2])
    number, label, _ = assert_agrees(programs, paths, peer, *flags)[0]
    assert (number, label.split(",")[0]) in [(652, "military uniform"), (457, "bow tie")]


def enliven(model, side):
    """Seeded norms and heads are all ones and zeros, under which a wrong name would go unseen."""
    import torch

    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
        scenes = np.stack([scene(side, side, seed) for seed in range(1, 17)])
        model.train()(torch.from_numpy(scenes / 58 - 2).float().permute(0, 3, 1, 2))
    return model.eval()


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def paths(tmp_path):
    scene(301, 257).save(tmp_path / "scene.png")
    return [tmp_path / "scene.png"]


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("efficientnet_b0", 64),
        pytest.param("efficientnet_b3", 96, marks=long),
        pytest.param("resnet34", 64, marks=long),
        pytest.param("vit_tiny_patch16_224", 224, marks=long),
    ],
)
def test_timms_folders(programs, tmp_path, paths, name, side, compiling_device):
    timm = pytest.importorskip("timm")
    model = enliven(timm.create_model(name, num_classes=7), side)
    model.pretrained_cfg["input_size"] = (3, side, side)
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    peer = from_timm(tmp_path)
    assert_agrees(programs, paths, peer, "--weights", tmp_path, device=compiling_device)


@pytest.mark.parametrize(
    ("name", "flags", "side"),
    [
        ("efficientnet_b0", ["--size=0"], 64),
        pytest.param("efficientnet_b5", ["--size=5"], 64, marks=long),
        pytest.param("resnet50", [], 64, marks=long),
        pytest.param("vit_b_16", ["--model=vit"], 224, marks=long),
    ],
)
def test_torchvisions_files(programs, tmp_path, paths, name, flags, side):
    import torchvision
    from safetensors.torch import save_model
    from torchvision import transforms

    model = enliven(torchvision.models.get_model(name, num_classes=7), side)
    save_model(model, tmp_path / "weights.safetensors")
    prepare = transforms.Compose(
        [
            transforms.Resize(int(side / 0.875), transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(side),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    flags = [*flags, "--side", side, "--weights", tmp_path / "weights.safetensors"]
    assert_agrees(programs, paths, (model, prepare), *flags)


def save_small_vit(folder):
    import transformers

    sizes = {"hidden_size": 24, "intermediate_size": 48, "image_size": 16, "patch_size": 4}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=2, num_attention_heads=3)
    enliven(transformers.ViTForImageClassification(config), 16).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)


def test_transformers_folders(programs, tmp_path, paths, device):
    save_small_vit(tmp_path)
    assert_agrees(
        programs, paths, from_transformers(tmp_path), "--weights", tmp_path, device=device
    )


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"vit.layernorm.bias": None}, 'the tensor "vit.layernorm.bias" is missing'),
        (
            {"vit.layernorm.bias": np.ones(5, "f4")},
            '"vit.layernorm.bias" gives [5], where vit needs [24]',
        ),
        ({"vit.extra": np.ones(5, "f4")}, 'the tensor "vit.extra" has no place in vit'),
        ({"vit.embeddings.patch_embeddings.projection.weight": None}, "not the weights of a vit"),
    ],
)
def test_weights_that_do_not_fit_are_named(programs, tmp_path, change, part):
    from safetensors.numpy import load_file, save_file

    save_small_vit(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors") | change
    kept = {name: value.copy() for name, value in tensors.items() if value is not None}
    save_file(kept, tmp_path / "model.safetensors")
    assert part in programs.run("classify", "a.png", "--weights", tmp_path, status=1).stderr


@long
def test_transfer_learning_needs_few_steps(programs, tmp_path):
    download("timm/resnet18.a1_in1k")
    names = ["blue", "green", "red"]
    fill_folder(tmp_path / "train", names, 8)
    fill_folder(tmp_path / "val", names, 4, seed=1)
    words = ["train_classifier", tmp_path, "--side=64", "--batch=8", "--steps=80"]
    done = programs.run(*words, "--save", tmp_path / "saved", variables={"TRANSFER": "1"})
    assert "24 pictures to train on and 12 to test on" in done.stderr
    assert accuracy_in(done.stdout) > 0.9
    paths = [tmp_path / "val/red/0.png"]
    assert classify(programs, paths, "--weights", tmp_path / "saved")[0][1] == "red"
