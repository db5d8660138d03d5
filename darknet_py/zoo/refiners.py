"""Blocks that refine the last layer and keep its shape: attention, and wider receptive fields."""

from darknet_py.zoo.builder import Builder


def squeeze_and_excite(cfg: Builder, channels: int, reduction: int = 16) -> int:
    """SE (Hu et al., arXiv 1709.01507)."""
    entry = cfg.last
    cfg.add("avgpool", {})
    cfg.plain_conv(max(4, channels // reduction), cfg.activation)
    cfg.plain_conv(channels, "logistic")
    return cfg.product("scale_channels", entry)


def spatial_attention(cfg: Builder, channels: int) -> int:
    """SAM, point-wise as in the YOLOv4 paper."""
    entry = cfg.last
    cfg.conv(channels, activation="logistic")
    return cfg.product("sam", entry)


def atrous_pyramid(cfg: Builder, channels: int) -> int:
    """ASPP (Chen et al., arXiv 1606.00915)."""
    entry, branches = cfg.last, [cfg.conv(channels // 2)]
    for dilation in (2, 4, 6):
        cfg.route(entry)
        branches.append(cfg.conv(channels // 2, 3, dilation=dilation))
    cfg.route(*branches)
    return cfg.conv(channels)


def receptive_field_block(cfg: Builder, channels: int) -> int:
    """RFB (Liu et al., arXiv 1711.07767): the wider a branch's kernel, the larger its dilation."""
    entry, branches = cfg.last, []
    for depth, dilation in enumerate((1, 3, 5)):
        if depth:
            cfg.route(entry)
        for size in (1, *[3] * depth):
            cfg.conv(channels // 4, size)
        branches.append(cfg.conv(channels // 4, 3, activation="linear", dilation=dilation))
    cfg.route(*branches)
    cfg.conv(channels, activation="linear")
    return cfg.shortcut(entry, cfg.activation)
