"""The building blocks of YOLOv4 (Bochkovskiy, Wang and Liao, arXiv 2004.10934)."""

from darknet_py.zoo.builder import Builder


def csp_stage(cfg: Builder, channels: int, branch: int, depth: int) -> int:
    """Halve the size, then pass one of two `branch`-wide paths through `depth` residual blocks."""
    entry = cfg.conv(channels, 3, stride=2)
    bypass = cfg.conv(branch)
    cfg.route(entry)
    trunk = cfg.conv(branch)
    for _ in range(depth):
        cfg.conv(channels // 2)
        cfg.conv(branch, 3)
        trunk = cfg.shortcut(trunk)
    cfg.route(cfg.conv(branch), bypass)
    return cfg.conv(channels)


def tiny_csp_stage(cfg: Builder, channels: int) -> int:
    """Double the channels and halve the size. Returns the merge from before the pooling."""
    entry = cfg.conv(channels, 3)
    cfg.route(entry, groups=2, group_id=1)
    first = cfg.conv(channels // 2, 3)
    cfg.route(cfg.conv(channels // 2, 3), first)
    merged = cfg.conv(channels)
    cfg.route(entry, merged)
    cfg.maxpool(2, stride=2)
    return merged


def bottlenecks(cfg: Builder, channels: int, count: int) -> int:
    """A 1x1 convolution, then `count` times a 3x3 at twice the width and another 1x1."""
    cfg.conv(channels)
    for _ in range(count):
        cfg.conv(2 * channels, 3)
        cfg.conv(channels)
    return cfg.last


def spatial_pyramid_pooling(cfg: Builder) -> int:
    entry = cfg.last
    pools: list[int] = []
    for size in (5, 9, 13):
        if pools:
            cfg.route(entry)
        pools.append(cfg.maxpool(size, stride=1))
    return cfg.route(*reversed(pools), entry)


def top_down(cfg: Builder, lateral: int, channels: int, depth: int) -> int:
    """Enlarge the current level and merge the backbone's finer one into it."""
    cfg.conv(channels)
    enlarged = cfg.upsample()
    cfg.route(lateral)
    cfg.route(cfg.conv(channels), enlarged)
    return bottlenecks(cfg, channels, depth)


def bottom_up(cfg: Builder, finer: int, lateral: int, channels: int, depth: int) -> int:
    """Shrink a finer level and merge the top-down path's coarser one into it."""
    cfg.route(finer)
    cfg.route(cfg.conv(channels, 3, stride=2), lateral)
    return bottlenecks(cfg, channels, depth)
