"""The 3D U-Net with which MLPerf segments kidney tumours: nnU-Net's plan, with instance norms."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from bench.applications.application import Application, picture
from bench.modules import disturb_neutral_parameters

CLASSES = 3


def _level(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layers = []
    for channels, step in ((inputs, stride), (outputs, 1)):
        layers.append(nn.Conv3d(channels, outputs, 3, step, padding=1, bias=False))
        layers += [nn.InstanceNorm3d(outputs, affine=True), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet3D(nn.Module):  # type: ignore[misc]
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.first = _level(1, widths[0])
        self.down = nn.ModuleList(_level(*pair, stride=2) for pair in pairwise(widths))
        self.widen = nn.ModuleList(nn.ConvTranspose3d(*x, 2, 2) for x in pairwise(widths[::-1]))
        self.up = nn.ModuleList(_level(2 * width, width) for width in widths[-2::-1])
        self.last = nn.Conv3d(widths[0], CLASSES, 1)

    def forward(self, scan: Tensor) -> Tensor:
        x, skipped = self.first(scan), []
        for down in self.down:
            skipped.append(x)
            x = down(x)
        for widen, up in zip(self.widen, self.up, strict=True):
            x = up(torch.cat([widen(x), skipped.pop()], 1))
        return self.last(x)


def unet3d(small: bool) -> Application:
    widths, side = ((16, 32), 16) if small else ((32, 64, 128, 256, 320, 320), 96)
    model = UNet3D(widths)
    disturb_neutral_parameters(model)
    size = f"{len(widths)} levels, {side}x{side}x{side}"
    return Application(size, {"network": model}, (picture(1, side, side, side),))
