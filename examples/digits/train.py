"""Makes the demo's files: a small CNN, trained on digits that are drawn here, and one new digit.

Needs requirements/full.txt, and takes under a minute.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
SIDE = 28

# Each digit is one stroke through points of a 10 by 10 grid, given as "xy" from the top left.
STROKES = (
    "40 22 14 27 49 77 84 72 40",
    "32 50 59",
    "22 40 61 73 19 89",
    "21 50 72 44 76 58 49 28",
    "69 60 16 86",
    "70 20 24 54 76 68 49 28",
    "60 32 26 49 68 76 54 26",
    "10 80 39",
    "44 22 40 72 44 17 49 77 44",
    "73 44 22 40 71 73 59",
)


def draw(digit: int, random: np.random.Generator) -> Array:
    """The stroke, shaken, slanted and scaled, in ink of some width on noisy paper."""
    points = np.array([[int(x), int(y)] for x, y in map(tuple, STROKES[digit].split())]) - 4.5
    points += random.normal(0, 0.3, points.shape)
    warp = 2.1 * (np.eye(2) + random.normal(0, 0.12, (2, 2)))
    points = points @ warp + SIDE / 2 + random.normal(0, 1, 2)
    pixels = np.indices((SIDE, SIDE))[::-1].transpose(1, 2, 0)[:, :, None, :]
    offsets, segments = pixels - points[:-1], np.diff(points, axis=0)
    along = ((offsets * segments).sum(-1) / (segments**2).sum(-1)).clip(0, 1)
    distance = np.linalg.norm(offsets - along[..., None] * segments, axis=-1).min(-1)
    ink = (random.uniform(1.2, 2.0) - distance).clip(0, 1)
    return np.asarray(ink + random.normal(0, 0.04, ink.shape), dtype=np.float32)[None]


def draw_many(count: int, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    digits = random.integers(0, 10, count)
    images = np.stack([draw(digit, random) for digit in digits])
    return torch.from_numpy(images), torch.from_numpy(digits)


def train(random: np.random.Generator) -> torch.nn.Module:
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * (SIDE // 4) ** 2, 10)),
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(250):
        images, digits = draw_many(32, random)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), digits).backward()
        optimiser.step()
    return model.append(nn.Softmax(-1)).eval()


def as_text(image: Array) -> str:
    rows = image.reshape(SIDE // 2, 2, SIDE).mean(1).clip(0, 0.99)  # characters are tall
    return "".join("".join(" .+#"[int(4 * ink)] for ink in row).rstrip() + "\n" for row in rows)


def main() -> None:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    model = train(random)
    images, digits = draw_many(500, random)
    print(f"accuracy on new digits: {(model(images).argmax(-1) == digits).float().mean():.3f}")
    folder = Path(__file__).parent
    image = draw(3, random)[None]
    np.save(folder / "image.npy", image)
    (folder / "image.txt").write_text(as_text(image))
    torch.onnx.export(
        model,
        (images[:2],),
        folder / "digits.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        dynamo=False,  # the other exporter records source paths in the file
        opset_version=17,
    )


if __name__ == "__main__":
    main()
