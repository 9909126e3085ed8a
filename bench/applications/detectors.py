"""torchvision's RetinaNet and Mask R-CNN, whole: from a picture to the detections that remain."""

from typing import Any

from torch import Tensor, nn
from torchvision.models import detection, resnet, resnet50, resnext50_32x4d
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from bench.applications.application import Application, Calling, Results, calibrate, picture
from bench.applications.matching import compare_detections

SMALL_CHANNELS = 16


def _pyramid(body: nn.Module, stages: range, channels: int, extra: Any = None) -> nn.Module:
    names = {f"layer{stage}": str(n) for n, stage in enumerate(stages)}
    widths = [getattr(body, name)[-1].conv3.out_channels for name in names]
    return BackboneWithFPN(body, names, widths, channels, extra)


def _small_parts(groups: int) -> dict[str, Any]:
    """Two stages of one block each, and a pyramid of the second and a pool of it."""
    body = resnet.ResNet(resnet.Bottleneck, [1] * 4, groups=groups, width_per_group=16 // groups)
    return {"backbone": _pyramid(body, range(2, 3), SMALL_CHANNELS), "min_size": 64, "max_size": 64}


def _small_anchors() -> AnchorGenerator:
    return AnchorGenerator(((16,), (32,)), ((0.5, 1.0, 2.0),) * 2)


def _detect(model: nn.Module, image: Tensor) -> Results:
    (found,) = model([image])
    return tuple(found[key] for key in ("boxes", "labels", "scores", "masks") if key in found)


def _application(size: str, model: nn.Module, image: Tensor, *offsets: nn.Module) -> Application:
    """`offsets` are the layers that move boxes, which they should not take far."""
    for layer in offsets:
        layer.weight.data *= 0.2
    return Application(
        size, {"network": Calling(model, _detect)}, (image,), judge=compare_detections
    )


def retinanet(small: bool) -> Application:
    """MLPerf's has a ResNeXt for its backbone, and the 264 classes of Open Images."""
    if small:
        model = detection.RetinaNet(
            num_classes=5, anchor_generator=_small_anchors(), **_small_parts(groups=4)
        )
    else:
        backbone = _pyramid(resnext50_32x4d(), range(2, 5), 256, LastLevelP6P7(256, 256))
        model = detection.RetinaNet(backbone, 264, min_size=512, max_size=512)
    side, head = model.transform.max_size, model.head
    image = picture(3, side, side)[0]
    nn.init.zeros_(head.classification_head.cls_logits.bias)
    calibrate(model, [image])
    head.classification_head.cls_logits.bias.data -= 4 if small else 6.5  # few anchors hold a thing
    size = f"{'two levels' if small else 'ResNeXt-50'}, {side}x{side}"
    return _application(size, model, image, head.regression_head.bbox_reg)


def mask_rcnn(small: bool) -> Application:
    if small:
        masks = detection.mask_rcnn
        model = detection.MaskRCNN(
            rpn_anchor_generator=_small_anchors(),
            rpn_post_nms_top_n_test=40,
            box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
            box_head=detection.faster_rcnn.TwoMLPHead(9 * SMALL_CHANNELS, 32),
            box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 5),
            box_detections_per_img=20,
            mask_roi_pool=MultiScaleRoIAlign(["0"], 6, 2),
            mask_head=masks.MaskRCNNHeads(SMALL_CHANNELS, [SMALL_CHANNELS], 1),
            mask_predictor=masks.MaskRCNNPredictor(SMALL_CHANNELS, SMALL_CHANNELS, 5),
            **_small_parts(groups=1),
        )
    else:
        backbone = _pyramid(resnet50(), range(1, 5), 256)
        model = detection.MaskRCNN(backbone, 81, min_size=512, max_size=512)
    side = model.transform.max_size
    image = picture(3, side, side)[0]
    calibrate(model, [image])
    size = f"{'two levels' if small else 'ResNet-50'}, {side}x{side}"
    offsets = (model.rpn.head.bbox_pred, model.roi_heads.box_predictor.bbox_pred)
    return _application(size, model, image, *offsets)
