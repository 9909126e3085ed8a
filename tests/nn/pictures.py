"""Pictures and data sets for the tests of the examples about pictures."""

import numpy as np
from PIL import Image


def scene(width, height, seed=0):
    """Smooth patches of colour, which no turn or mirror leaves alike."""
    coarse = np.random.default_rng(seed).integers(256, size=(5, 7, 3), dtype="u1")
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def tinted(label, random, side):
    """Noise in which one of the three colours is the strongest."""
    pixels = random.integers(128, size=(side, side, 3), dtype="u1")
    pixels[..., label] += 100
    return pixels


def fill_folder(folder, names, count, seed=0):
    """A folder for each name, of pictures in several sizes and formats."""
    random = np.random.default_rng(seed)
    for label, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for n in range(count):
            ending = [".png", ".JPG", ".jpeg", ".PNG"][n % 4]
            Image.fromarray(tinted(label, random, 30 + n)).save(folder / name / f"{n}{ending}")


def answers_in(output):
    """Of `classify --logits --top 1`: each picture's (class, label, logits), by its path."""
    lines = output.encode("latin-1").decode().splitlines()
    answers = {}
    for path, best, logits in zip(lines[::3], lines[1::3], lines[2::3], strict=True):
        _, number, *label = best.split(maxsplit=2)
        answers[path] = int(number), "".join(label), np.array(logits.split(), dtype="f4")
    return answers


def classify(programs, paths, *flags, **options):
    done = programs.run("classify", *paths, "--logits", "--top=1", *flags, **options)
    answers = answers_in(done.stdout)
    return [answers[str(path)] for path in paths]
