"""YOLOv3 (Redmon and Farhadi, arXiv 1804.02767), with and without SPP, and YOLOv3-tiny."""

from darknet_py.zoo import blocks, necks
from darknet_py.zoo.builder import Builder, Keys

ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
TINY_ANCHORS = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)
DARKNET53_DEPTHS = (1, 2, 8, 8, 4)

NET: Keys = {
    "batch": 64, "subdivisions": 16, "width": 416, "height": 416, "channels": 3,
    "learning_rate": 0.001, "momentum": 0.9, "decay": 0.0005, "burn_in": 1000,
    "max_batches": 500200, "policy": "steps", "steps": (400000, 450000), "scales": (0.1, 0.1),
    "saturation": 1.5, "exposure": 1.5, "hue": 0.1,
}  # fmt: skip
HEAD: Keys = {"jitter": 0.3, "ignore_thresh": 0.7, "random": 1}


def darknet53_backbone(cfg: Builder) -> list[int]:
    """Returns each stage's last layer."""
    cfg.conv(32, 3)
    return [
        blocks.residual_stage(cfg, 64 << level, depth)
        for level, depth in enumerate(DARKNET53_DEPTHS)
    ]


def yolov3() -> Builder:
    cfg = Builder("YOLOv3: Darknet53 and FPN.", NET, "leaky")
    stages = darknet53_backbone(cfg)
    blocks.bottlenecks(cfg, 512, 2)
    necks.feature_pyramid(cfg, stages[2:4], 128, ANCHORS, 80, HEAD)
    return cfg


def yolov3_spp() -> Builder:
    net = {**NET, "width": 608, "height": 608}
    cfg = Builder("YOLOv3-SPP: Darknet53, SPP and FPN.", net, "leaky")
    stages = darknet53_backbone(cfg)
    blocks.spp_bottlenecks(cfg, 512, 1)
    necks.feature_pyramid(cfg, stages[2:4], 128, ANCHORS, 80, HEAD)
    return cfg


def yolov3_tiny() -> Builder:
    cfg = Builder("YOLOv3-tiny.", {**NET, "subdivisions": 2}, "leaky")
    stages = []
    # The last pool keeps the size, so that the coarse head has a stride of 32.
    for level, stride in enumerate((2, 2, 2, 2, 2, 1)):
        stages.append(cfg.conv(16 << level, 3))
        cfg.maxpool(2, stride)
    cfg.conv(1024, 3)
    necks.tiny_pyramid(cfg, [stages[4]], [necks.mask(0), necks.mask(1)], TINY_ANCHORS, 80, HEAD)
    return cfg
