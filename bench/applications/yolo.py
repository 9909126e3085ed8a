"""YOLOv8 for detection: a CSP backbone, a two-way pyramid and a head without anchor boxes."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from bench.applications.application import Application, Network, Results, calibrate, picture
from bench.applications.matching import Verdict, compare_detections, compare_tensors

CLASSES = 80
BINS = 16  # a box's side is the mean of a distribution over this many distances
LEAST_SCORE, MOST_OVERLAP, MOST_DETECTIONS = 0.25, 0.7, 300


def _unit(inputs: int, outputs: int, taps: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, eps=1e-3), nn.SiLU())


class CrossStage(nn.Module):  # type: ignore[misc]
    """C2f: half the channels pass through a chain, and every link of it joins the result."""

    def __init__(self, inputs: int, outputs: int, links: int, is_residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.opening = _unit(inputs, outputs, 1)
        self.links = nn.ModuleList(
            nn.Sequential(_unit(half, half), _unit(half, half)) for _ in range(links)
        )
        self.closing = _unit((2 + links) * half, outputs, 1)
        self.is_residual = is_residual

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.opening(x).chunk(2, 1))
        for link in self.links:
            parts.append(parts[-1] + link(parts[-1]) if self.is_residual else link(parts[-1]))
        return self.closing(torch.cat(parts, 1))


class PoolingPyramid(nn.Module):  # type: ignore[misc]
    """SPPF: three 5x5 pools in a row stand for pools of 5, 9 and 13."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.opening = _unit(channels, channels // 2, 1)
        self.closing = _unit(2 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.opening(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.closing(torch.cat(parts, 1))


def _branches(widths: list[int], hidden: int, outputs: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(_unit(width, hidden), _unit(hidden, hidden), nn.Conv2d(hidden, outputs, 1))
        for width in widths
    )


def _corners(logits: Tensor, stride: int) -> Tensor:
    """[images, 4 * BINS, rows, columns] to each cell's box in pixels, [images, 4, cells]."""
    rows, columns, bins = (
        torch.arange(count, device=logits.device) for count in (*logits.shape[2:], BINS)
    )
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1) + 0.5
    shares = logits.flatten(2).unflatten(1, (4, BINS)).softmax(2)
    before, after = (shares * bins[:, None]).sum(2).chunk(2, 1)
    return torch.cat([centres - before, centres + after], 1) * stride


class Yolo(nn.Module):  # type: ignore[misc]
    """`widths` are the stem's and then each stage's. All stages but the first feed the pyramid."""

    def __init__(self, widths: list[int], links: list[int]) -> None:
        super().__init__()
        self.stem = _unit(3, widths[0], stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(_unit(before, width, stride=2), CrossStage(width, width, count, True))
            for before, width, count in zip(widths, widths[1:], links, strict=False)
        )
        self.stages[-1].append(PoolingPyramid(widths[-1]))
        levels = widths[2:]
        steps = list(pairwise(levels))
        self.down = nn.ModuleList(CrossStage(fine + coarse, fine, 1) for fine, coarse in steps)
        self.shrink = nn.ModuleList(_unit(fine, fine, stride=2) for fine, _ in steps)
        self.up = nn.ModuleList(CrossStage(fine + coarse, coarse, 1) for fine, coarse in steps)
        self.boxes = _branches(levels, 4 * BINS, 4 * BINS)
        self.classes = _branches(levels, levels[0], CLASSES)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        x, levels = self.stages[0](self.stem(image)), []
        for stage in self.stages[1:]:
            x = stage(x)
            levels.append(x)
        for n in reversed(range(len(self.down))):
            enlarged = nn.functional.interpolate(levels[n + 1], scale_factor=2.0)
            levels[n] = self.down[n](torch.cat([enlarged, levels[n]], 1))
        for n, (shrink, up) in enumerate(zip(self.shrink, self.up, strict=True)):
            levels[n + 1] = up(torch.cat([shrink(levels[n]), levels[n + 1]], 1))
        boxes = [_corners(self.boxes[n](x), 8 << n) for n, x in enumerate(levels)]
        logits = [self.classes[n](x).flatten(2) for n, x in enumerate(levels)]
        return torch.cat(boxes, 2), torch.cat(logits, 2).sigmoid()


def _detect(networks: Mapping[str, Network], image: Tensor) -> Results:
    """As in its makers' package, suppression is the host's work."""
    from torchvision.ops import batched_nms

    cells = networks["network"](image)
    boxes, (scores, labels) = cells[0][0].T, cells[1][0].max(0)
    boxes, labels, scores = (x[scores > LEAST_SCORE] for x in (boxes, labels, scores))
    kept = batched_nms(boxes, scores, labels, MOST_OVERLAP)[:MOST_DETECTIONS]
    return *cells, boxes[kept], labels[kept], scores[kept]


def _judge(actual: Results, expected: Results) -> Verdict:
    cells = compare_tensors(actual[:2], expected[:2])
    found = compare_detections(actual[2:], expected[2:])
    return Verdict(cells.matches and found.matches, max(cells.error, found.error), found.detail)


def yolov8(small: bool) -> Application:
    model = Yolo([16] * 4, [0, 1, 0]) if small else Yolo([32, 64, 128, 256, 512], [1, 2, 2, 1])
    side = 64 if small else 640
    image = picture(3, side, side)
    calibrate(model, image)
    for branch in model.classes:
        nn.init.constant_(branch[-1].bias, -3 if small else -4.5)  # most cells hold nothing
    size = f"{'two levels' if small else 'YOLOv8s'}, {side}x{side}"
    return Application(size, {"network": model}, (image,), _detect, _judge)
