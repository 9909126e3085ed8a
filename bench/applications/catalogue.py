"""The models, what a run is asked, and its table. This needs no PyTorch."""

from collections.abc import Sequence
from typing import NamedTuple


class Model(NamedTuple):
    title: str
    maker: str  # the module here, and its function from `small` to an Application
    route: str


# Dynamo traces no LSTM, and cuts a detector wherever a size is data. An ONNX file holds them whole.
MODELS = {
    "stable-diffusion": Model("Stable Diffusion", "diffusion.stable_diffusion", "torch.compile"),
    "yolov8": Model("YOLOv8", "yolo.yolov8", "torch.compile"),
    "resnet50": Model("ResNet-50", "classifiers.resnet50", "torch.compile"),
    "retinanet": Model("RetinaNet", "detectors.retinanet", "onnx"),
    "unet3d": Model("3D U-Net", "unet3d.unet3d", "torch.compile"),
    "rnnt": Model("RNN-T", "rnnt.rnnt", "onnx"),
    "bert": Model("BERT", "classifiers.bert", "torch.compile"),
    "mask-rcnn": Model("Mask R-CNN", "detectors.mask_rcnn", "onnx"),
}


class Plan(NamedTuple):
    small: bool = False
    device: str = "cpu"
    route: str | None = None  # or each model's own
    seconds: float = 0  # for which each side is timed, beyond one run


class Row(NamedTuple):
    name: str
    size: str
    is_pretrained: bool
    route: str
    matches: bool
    error: float
    detail: str
    fallbacks: list[str]
    compile_seconds: float
    eager_seconds: float
    seconds: float


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


COLUMNS = ("Model", "Size", "Weights", "Route", "Error", "Fallbacks")
TIMES = ("Compile, s", "PyTorch, ms", "Tenter, ms", "Ratio")
HEADING = _line(COLUMNS + TIMES) + "\n|" + "---|" * len(COLUMNS) + "--:|" * len(TIMES)


def markdown(row: Row) -> str:
    remarks = [f"{row.error:.1e}", row.detail, "" if row.matches else "**MISMATCH**"]
    return _line(
        [
            MODELS[row.name].title,
            row.size,
            "pretrained" if row.is_pretrained else "seeded",
            row.route,
            ", ".join(filter(None, remarks)),
            ", ".join(row.fallbacks) or "none",
            f"{row.compile_seconds:.1f}",
            f"{1e3 * row.eager_seconds:,.1f}",
            f"{1e3 * row.seconds:,.1f}",
            f"{row.eager_seconds / row.seconds:.2f}",
        ]
    )


def with_rows(page: str, rows: Sequence[Row]) -> str:
    """The page with these rows in its table, which keeps those of the other models."""
    before, found, after = page.partition(HEADING + "\n")
    if not found:
        before = f"{page}\n" if page else ""
    lines = after.splitlines()
    count = next((n for n, line in enumerate(lines) if not line.startswith("|")), len(lines))
    table = {line.split("|")[1].strip(): line for line in lines[:count]}
    table |= {MODELS[row.name].title: markdown(row) for row in rows}
    kept = [table[model.title] for model in MODELS.values() if model.title in table]
    return before + "\n".join([HEADING, *kept, *lines[count:], ""])
