"""CSPResNeXt50 (Wang et al., arXiv 1911.11929), as a classifier and in a detector."""

from functools import partial

from darknet_py.zoo import blocks, imagenet, necks, yolov3
from darknet_py.zoo.builder import Builder

_CARDINALITY = 32
DETECTOR_NET = {**yolov3.NET, "width": 512, "height": 512, "max_batches": 500500}


def csresnext50_backbone(cfg: Builder) -> list[int]:
    """Returns each stage's last layer."""
    cfg.conv(64, 7, stride=2)
    cfg.maxpool(2, stride=2)
    # As published, the trunk starts 64 wide, so the first shortcut adds to half of its channels.
    stages = [_finish_stage(cfg, blocks.csp_split(cfg, 128, 64), 128, 3)]
    # The published weights were trained with no activation on the middle stages' splits.
    later_stages = ((256, 3, "linear"), (512, 5, "linear"), (1024, 2, cfg.activation))
    for channels, depth, split_activation in later_stages:
        cfg.conv(channels, 3, stride=2, groups=_CARDINALITY)
        bypass = blocks.csp_split(cfg, channels, channels, activation=split_activation)
        stages.append(_finish_stage(cfg, bypass, channels, depth))
    return stages


def csresnext50() -> Builder:
    cfg = Builder("CSPResNeXt50 for ImageNet.", imagenet.NET, "leaky")
    csresnext50_backbone(cfg)
    imagenet.classify(cfg)
    return cfg


def csresnext50_panet_spp() -> Builder:
    cfg = Builder("CSPResNeXt50, SPP and PAN, with YOLOv3's heads.", DETECTOR_NET, "leaky")
    stages = csresnext50_backbone(cfg)
    blocks.spp_bottlenecks(cfg, 512, 1)
    fuse = partial(blocks.bottlenecks, count=2)
    necks.path_aggregation(cfg, stages[1:3], 128, fuse, yolov3.ANCHORS, 80, [yolov3.HEAD] * 3)
    return cfg


def _finish_stage(cfg: Builder, bypass: int, channels: int, depth: int) -> int:
    """Pass the trunk through `depth` ResNeXt blocks, then merge to twice the channels."""
    for _ in range(depth):
        entry = cfg.last
        cfg.conv(channels)
        cfg.conv(channels, 3, groups=_CARDINALITY)
        cfg.conv(channels, activation="linear")
        cfg.shortcut(entry, cfg.activation)
    cfg.conv(channels)
    return blocks.csp_merge(cfg, bypass, 2 * channels)
