"""What makes a backbone an ImageNet classifier: the recipes and the last layers."""

from darknet_py.zoo.builder import Builder, Keys

# CSPNet's recipe. Darknet draws a factor or its inverse, so 0.75 is the same range as 4/3.
NET: Keys = {
    "batch": 128, "subdivisions": 4, "width": 256, "height": 256, "channels": 3,
    "learning_rate": 0.1, "momentum": 0.9, "decay": 0.0005, "burn_in": 1000,
    "max_batches": 800000, "policy": "poly", "power": 4,
    "min_crop": 128, "max_crop": 448, "angle": 7, "aspect": 0.75,
    "saturation": 0.75, "exposure": 0.75, "hue": 0.1,
}  # fmt: skip
# With what the YOLOv4 paper found to help.
BAG_OF_FREEBIES_NET: Keys = {
    **NET, "max_batches": 1200000, "cutmix": 1, "mosaic": 1, "label_smooth_eps": 0.1,
}  # fmt: skip


def classify(cfg: Builder) -> int:
    cfg.add("avgpool", {})
    cfg.plain_conv(1000)
    return cfg.add("softmax", {})
