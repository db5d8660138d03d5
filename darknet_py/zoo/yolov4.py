"""YOLOv4 and YOLOv4-tiny, with the recipes their authors trained them by."""

from collections.abc import Callable, Sequence

from darknet_py.zoo import blocks
from darknet_py.zoo.builder import Builder, Keys

ANCHORS = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
TINY_ANCHORS = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)

NET: Keys = {
    "batch": 64, "subdivisions": 8, "width": 608, "height": 608, "channels": 3,
    "learning_rate": 0.0013, "momentum": 0.949, "decay": 0.0005, "burn_in": 1000,
    "max_batches": 500500, "policy": "steps", "steps": (400000, 450000), "scales": (0.1, 0.1),
    "saturation": 1.5, "exposure": 1.5, "hue": 0.1, "mosaic": 1,
}  # fmt: skip
TINY_NET: Keys = {
    **NET, "subdivisions": 1, "width": 416, "height": 416, "learning_rate": 0.00261,
    "momentum": 0.9, "max_batches": 2000200, "steps": (1600000, 1800000), "mosaic": 0,
}  # fmt: skip
_SHARED_HEAD: Keys = {
    "jitter": 0.3, "ignore_thresh": 0.7, "iou_loss": "ciou", "iou_normalizer": 0.07,
    "nms_kind": "greedynms",
}  # fmt: skip
HEAD: Keys = {**_SHARED_HEAD, "iou_thresh": 0.213, "max_delta": 5}


def yolov4(
    title: str = "YOLOv4: CSPDarknet53, SPP and PAN.",
    net: Keys = NET,
    *,
    classes: int = 80,
    anchors: Sequence[int] = ANCHORS,
    stem: int = 32,
    depths: Sequence[int] = (1, 2, 8, 8, 4),
    neck_depth: int = 2,
    freeze_backbone_for: int = 0,
    head: Keys = HEAD,
    random_shapes: bool = True,
) -> Builder:
    """Every width is a multiple of `stem`, the first layer's."""
    cfg = Builder(title, net, "mish")
    cfg.conv(stem, 3)
    stages = [blocks.csp_stage(cfg, 2 * stem, 2 * stem, depths[0])]
    for level, depth in enumerate(depths[1:], 2):
        stages.append(blocks.csp_stage(cfg, stem << level, stem << level - 1, depth))
    if freeze_backbone_for:
        cfg.amend(stages[-1], stopbackward=freeze_backbone_for)

    cfg.activation = "leaky"
    blocks.bottlenecks(cfg, 16 * stem, neck_depth // 2)
    blocks.spatial_pyramid_pooling(cfg)
    coarse = blocks.bottlenecks(cfg, 16 * stem, neck_depth // 2)
    middle = blocks.top_down(cfg, stages[3], 8 * stem, neck_depth)
    features = blocks.top_down(cfg, stages[2], 4 * stem, neck_depth)

    for level, (lateral, scale_x_y) in enumerate([(None, 1.2), (middle, 1.1), (coarse, 1.05)]):
        channels = 4 * stem << level
        if lateral is not None:
            features = blocks.bottom_up(cfg, features, lateral, channels, neck_depth)
        cfg.conv(2 * channels, 3)
        keys = {**head, "scale_x_y": scale_x_y}
        cfg.yolo([3 * level + i for i in range(3)], anchors, classes, keys)
    cfg.amend(cfg.last, random=int(random_shapes))
    return cfg


def yolov4_custom() -> Builder:
    net = {**NET, "subdivisions": 16, "learning_rate": 0.001}
    return yolov4("YOLOv4, to train on your own classes.", net, freeze_backbone_for=800)


def yolov4_tiny(
    title: str = "YOLOv4-tiny.",
    net: Keys = TINY_NET,
    # The official weights were trained with anchor 0 unused and anchor 3 in both heads.
    fine_mask: Sequence[int] = (1, 2, 3),
) -> Builder:
    cfg = Builder(title, net, "leaky")
    cfg.conv(32, 3, stride=2)
    cfg.conv(64, 3, stride=2)
    stages = [blocks.tiny_csp_stage(cfg, channels) for channels in (64, 128, 256)]
    cfg.conv(512, 3)
    coarse = cfg.conv(256)

    keys = {**_SHARED_HEAD, "scale_x_y": 1.05, "resize": 1.5}
    cfg.conv(512, 3)
    cfg.yolo((3, 4, 5), TINY_ANCHORS, 80, keys)
    cfg.route(coarse)
    cfg.conv(128)
    cfg.route(cfg.upsample(), stages[-1])
    cfg.conv(256, 3)
    cfg.yolo(fine_mask, TINY_ANCHORS, 80, keys)
    return cfg


def yolov4_tiny_custom() -> Builder:
    net = {**TINY_NET, "max_batches": 500200, "steps": (400000, 450000)}
    return yolov4_tiny("YOLOv4-tiny, to train on your own classes.", net, fine_mask=(0, 1, 2))


MODELS: dict[str, Callable[[], Builder]] = {
    "yolov4": yolov4,
    "yolov4-custom": yolov4_custom,
    "yolov4-tiny": yolov4_tiny,
    "yolov4-tiny-custom": yolov4_tiny_custom,
}
