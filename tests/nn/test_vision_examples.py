"""classify, cifar10, gan and train_classifier, on small networks and made-up pictures."""

import gzip
import json
import re

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.nn.pictures import classify, fill_folder, scene, tinted
from tests.nn.test_examples import accuracy_in, idx

SEEDED = ["--tiny", "--weights=seeded", "--side=16"]
ON_REFERENCE = {"device": "reference"}  # which compiles nothing
CLASSES = ["blåbær", 'green "one"', "red 100%s"]

# ---- Pictures


def save_variants(folder):
    """Yields a file, a plain picture of what it shows, and whether that is exact."""
    plain = scene(45, 31)
    grey = plain.convert("L")

    def saved(name, picture, **options):
        picture.save(folder / name, **options)
        return folder / name

    yield saved("grey.png", grey), grey, True
    yield saved("deep.png", Image.fromarray(np.array(grey).astype("u2") * 257)), grey, True
    yield saved("palette.PNG", plain.quantize(16)), plain.quantize(16), True
    yield saved("plain.bmp", plain), plain, True
    yield saved("no ending", plain, format="png"), plain, True
    for mode in ["RGBA", "LA"]:
        veiled = plain.convert(mode)
        veiled.putalpha(scene(45, 31, seed=1).convert("L"))
        white = Image.new("RGBA", plain.size, "white")
        yield (
            saved(f"{mode}.png", veiled),
            Image.alpha_composite(white, veiled.convert("RGBA")),
            False,
        )
    for name, picture in [("progressive", plain), ("grey", grey), ("cmyk", plain.convert("CMYK"))]:
        path = saved(f"{name}.JPG", picture, progressive=name == "progressive")
        yield path, Image.open(path), False
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif.update({0x10F: "a camera", 0x112: orientation})
        for ending in ["png", "jpg"]:
            path = saved(f"turned{orientation}.{ending}", plain, exif=exif)
            yield path, ImageOps.exif_transpose(Image.open(path)), ending == "png"


def test_pictures_are_read_as_a_viewer_shows_them(programs, tmp_path):
    variants = list(save_variants(tmp_path))
    paths = []
    for number, (path, shown, _) in enumerate(variants):
        paths += [path, tmp_path / f"shown{number}.png"]
        Image.fromarray(np.array(shown.convert("RGB"))).save(paths[-1])
    logits = [
        answer[2] for answer in classify(programs, paths, *SEEDED, "--batch=5", **ON_REFERENCE)
    ]
    turning = np.abs(logits[-1] - logits[-5]).max()
    assert turning > 0
    for (path, _, is_exact), read, shown in zip(variants, logits[::2], logits[1::2], strict=True):
        assert np.abs(read - shown).max() <= (0 if is_exact else turning / 10), path


def test_an_unreadable_picture_is_named_and_the_others_are_answered(programs, tmp_path):
    faults = {"absent.png": "No such file", ".": "Is a directory"}
    for ending in ["png", "jpg", "webp"]:
        scene(300, 200).save(tmp_path / f"whole.{ending}")
        whole = (tmp_path / f"whole.{ending}").read_bytes()
        (tmp_path / f"cut.{ending}").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.jpg").touch()
    vast = bytearray((tmp_path / "whole.png").read_bytes())
    vast[16:24] = (16000).to_bytes(4, "big") * 2
    (tmp_path / "vast.png").write_bytes(vast)
    scene(1, 5000).save(tmp_path / "thin.png")
    faults |= {"cut.png": "cut short", "cut.jpg": "cut short", "vast.png": "million pixels"}
    faults |= {"whole.webp": "no JPEG, PNG", "empty.jpg": "no JPEG, PNG"}
    words = ["classify", *faults, "thin.png", *SEEDED]
    done = programs.run(*words, status=1, cwd=tmp_path, **ON_REFERENCE)
    assert done.stdout.startswith("thin.png\n")
    for (name, part), line in zip(faults.items(), done.stderr.splitlines(), strict=True):
        assert line.startswith(f"{name}: cannot read the picture: ")
        assert part in line


# ---- Training


def test_train_classifier_learns_a_folder_for_classify(programs, tmp_path, compiling_device):
    folder, saved = tmp_path / "pictures [1]", tmp_path / "saved"
    fill_folder(folder, CLASSES, 12)
    fill_folder(folder, [".ipynb_checkpoints", "__MACOSX"], 1)
    fill_folder(folder / CLASSES[0], ["more"], 1)
    (folder / "empty").mkdir()
    for stray in [
        "README.txt",
        ".DS_Store",
        *(f"{CLASSES[1]}/{n}" for n in ["Thumbs.db", "._0.png", "bad.jpg"]),
    ]:
        (folder / stray).write_text("no picture")
    words = ["train_classifier", folder, "--tiny", "--side=16", "--batch=8"]
    done = programs.run(*words, "--steps=60", "--save", saved, device=compiling_device)
    assert "bad.jpg: cannot read the picture" in done.stderr
    assert "3 classes, 31 pictures to train on and 6 to test on; passed over 3 files" in done.stderr
    assert accuracy_in(done.stdout) == 1

    fill_folder(tmp_path / "new", CLASSES, 1, seed=1)
    paths = [tmp_path / "new" / name / "0.png" for name in CLASSES]
    answers = classify(programs, paths, "--weights", saved, **ON_REFERENCE)
    assert [label for _, label, _ in answers] == CLASSES
    again = programs.run(*words, "--steps=0", "--weights", saved, device=compiling_device)
    assert again.stdout == done.stdout


def write_cifar(folder, count):
    random = np.random.default_rng(0)
    folder.mkdir()
    for name in ["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]:
        planes = [(n % 3, tinted(n % 3, random, 32).transpose(2, 0, 1)) for n in range(count)]
        records = (bytes([4 * label]) + pixels.tobytes() for label, pixels in planes)
        (folder / f"{name}.bin").write_bytes(b"".join(records))


def test_cifar10_learns_its_format(programs, tmp_path, compiling_device):
    write_cifar(tmp_path / "cifar-10-batches-bin", 21)
    variables = {"TINY": "1", "BS": "16", "STEPS": "50"}
    state = ["--checkpoint", tmp_path / "state"]
    done = programs.run("cifar10", tmp_path, *state, variables=variables, device=compiling_device)
    assert "step 50/50" in done.stderr
    assert accuracy_in(done.stdout) == 1
    resumed = programs.run(
        "cifar10", tmp_path, *state, variables=variables, device=compiling_device
    )
    assert (resumed.stdout, resumed.stderr) == (done.stdout, "")


def test_gan_learns_to_draw_its_pictures(programs, tmp_path, compiling_device):
    images = np.random.default_rng(0).integers(40, size=(64, 28, 28), dtype="u1")
    images[:, 4:14, 8:24] += 200
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
    errors = []
    for steps in [1, 200]:
        words = ["gan", tmp_path, "--tiny", "--batch=8", "--steps", steps]
        assert (
            programs.run(*words, cwd=tmp_path, device=compiling_device).stdout == "wrote gan.png\n"
        )
        drawn = np.array(Image.open(tmp_path / "gan.png")).reshape(8, 28, 8, 28)
        errors.append(np.abs(drawn.mean(axis=(0, 2)) - images.mean(axis=0)).mean())
    assert errors[1] < 25 < 80 < errors[0]


@pytest.mark.long
@pytest.mark.parametrize("model", ["resnet", "efficientnet", "vit"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_each_family_learns(programs, model, optimizer, compiling_device):
    words = ["train_classifier", "--synthetic", "--tiny", "--side=32", "--steps=150"]
    words += ["--model", model, "--optimizer", optimizer]
    assert accuracy_in(programs.run(*words, device=compiling_device).stdout) > 0.9


# ---- Flags


@pytest.mark.parametrize(
    ("words", "variables", "parts"),
    [
        (["train_classifier", "--side=8"], {"CNT": "1"}, "forward backward update step"),
        (["train_classifier", "--side=8", "--count=1"], {"BACKWARD": "0"}, "forward"),
        (["gan", "--count=1"], {"FAKEDATA": "true", "BACKWARD": "0", "ADAM": "0"}, "forward"),
        (["classify", "--side=8"], {"FAKEDATA": "1", "WEIGHTS": "0", "CNT": "2"}, "forward"),
    ],
)
def test_timing(programs, words, variables, parts):
    done = programs.run(*words, variables={"TINY": "1", "BS": "2", **variables}, **ON_REFERENCE)
    assert re.findall(r"(\w+)_ms=-?\d+\.\d+", done.stdout) == parts.split()


@pytest.mark.parametrize(
    ("variables", "words", "repository"),
    [
        ({}, [], "microsoft/resnet-50"),
        ({"NUM": "18", "WEIGHTS": "1"}, [], "timm/resnet18"),
        ({"NUM": "2"}, [], "timm/efficientnet_b2"),
        ({"MODEL": "ViT", "LARGE": "0"}, [], "google/vit-base"),
        ({"MODEL": "vit", "LARGE": "1"}, [], "timm/vit_large"),
        ({"MODEL": "vit", "TINY": "on"}, [], "timm/vit_tiny"),
        ({"MODEL": "vit", "TINY": "1"}, ["--model=resnet", "--size=34"], "timm/resnet34"),
        ({"WEIGHTS": "0", "TRANSFER": "1"}, ["--model", "resnet101"], "timm/resnet101"),
    ],
)
def test_variables_and_flags_choose_the_weights(programs, tmp_path, variables, words, repository):
    variables = {"HF_HUB_CACHE": str(tmp_path), **variables}
    done = programs.run("classify", "--synthetic", *words, variables=variables, status=1)
    assert f"run: hf download {repository}" in done.stderr


@pytest.mark.parametrize(
    ("line", "status", "part"),
    [
        ("classify", 2, "name a picture"),
        ("classify a.png --model alexnet", 2, 'no model "alexnet", only resnet in sizes tiny 18'),
        ("classify a.png --model resnet --size 19", 2, 'no model "resnet 19"'),
        ("classify a.png --tiny", 2, "resnet_tiny has no pretrained weights"),
        ("classify a.png --weights absent", 1, "absent: No such file"),
        ("classify a.png --weights .", 1, "model.safetensors"),
        ("classify a.png --tiny --weights seeded --labels one.txt", 1, "1 labels, for 1000"),
        ("classify a.png --side 100000", 2, "--side is at most"),
        ("BS=0 cifar10", 2, "BS takes a whole number from 1"),
        ("ADAM=maybe cifar10", 2, 'ADAM is 1 or 0, not "maybe"'),
        ("cifar10", 1, "data_batch_1.bin: No such file"),
        ("cifar10 --synthetic --size 3", 2, "only tiny and large"),
        ("gan --synthetic --transfer", 2, "no pretrained weights"),
        ("gan --synthetic --optimizer lion", 2, 'not "lion"'),
        ("gan --synthetic --output absent/a.png", 1, "absent/a.png: cannot write it"),
        ("gan --synthetic --model vit", 2, "only dcgan"),
        ("gan .", 1, "install the package dataset-fashion-mnist"),
        ("train_classifier", 2, "name a folder"),
        ("train_classifier absent", 1, "absent: No such file"),
        ("train_classifier .", 1, "two classes or more, and has 0"),
        ("train_classifier --synthetic --tiny --save one.txt", 1, "cannot write it"),
        ("train_classifier --time --batch 1000000000", 1, "more memory than there is"),
    ],
)
def test_a_mistake_gets_one_line(programs, tmp_path, line, status, part):
    (tmp_path / "one.txt").write_text("cat\n")
    variables = dict(word.split("=") for word in line.split() if "=" in word)
    words = [word for word in line.split() if "=" not in word]
    done = programs.run(*words, variables=variables, status=status, cwd=tmp_path)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert part in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["one.txt"]


@pytest.mark.parametrize(
    ("damage", "part"),
    [(lambda data: data[:-1], "cut short"), (lambda data: b"\x0a" + data[1:], "the label 10")],
)
def test_damaged_cifar_is_refused(programs, tmp_path, damage, part):
    write_cifar(tmp_path / "data", 2)
    path = tmp_path / "data/data_batch_3.bin"
    path.write_bytes(damage(path.read_bytes()))
    message = programs.run("cifar10", path.parent, status=1).stderr
    assert message.startswith(f"{path}: ")
    assert part in message


@pytest.mark.parametrize(
    ("config", "part"),
    [
        ({"model_type": "convnext"}, 'architecture "convnext" is not supported'),
        ({"architecture": "resnet50d"}, 'architecture "resnet50d" is not supported'),
        ({"model_type": "vit", "hidden_act": "swish"}, 'activation "swish"'),
        ({"model_type": "vit", "patch_size": 0}, '"patch_size" must be above 0'),
        ({"architecture": "resnet18", "tenter_version": 2}, "a newer Tenter"),
    ],
)
def test_a_strange_configuration_is_named(programs, tmp_path, config, part):
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert part in programs.run("classify", "a.png", "--weights", tmp_path, status=1).stderr
