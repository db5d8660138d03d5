"""Whether a network can learn a dataset's boxes."""

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.net import Net
from darknet_py.cfg.plan import Plan
from darknet_py.data.anchors import (
    MOST_TOO_SMALL,
    WELL_COVERED,
    anchor_ratio,
    anchors_in_use,
    box_sizes,
    coverage,
    fit,
    least_side,
    measured_boxes,
)
from darknet_py.data.dataset import Dataset
from darknet_py.errors import DarknetError, warn
from darknet_py.projects.check.findings import CheckResult

_POOR_IOU = 0.5
_RARE_SHARE = 0.01  # of the boxes
_TILE_STEP = 32  # an advised tile size is a multiple of this
# Tiles are advised for a network of at most this side. A larger one was made so for want of tiles.
_USUAL_SIDE = 416
_TILES_ACROSS = 2  # with fewer across an image, a larger network does the job at less cost


def check_sizes(result: CheckResult, plan: Plan, dataset: Dataset) -> None:
    """Tells of boxes that are too small. `dataset` has whole images, so that no seam cuts a box."""
    net, least = plan.net, least_side(plan)
    shortest = box_sizes(dataset, plan, uncut=True).min(axis=1)
    lost, small = np.count_nonzero(shortest < 1), np.count_nonzero(shortest < least)
    if not (lost or small > _RARE_SHARE * len(shortest)):
        return
    remedy = "Raise width and height"
    if tile := _advised_tile(dataset, net, least):
        remedy = f"Use tiles of {tile} pixels: give init -tile {tile}, or set tile={tile} in [net]"
    on_tiles = f" on tiles of {net.tile}" if net.tile else ""
    dropped = f"Training drops the {lost} under 1 pixel. " if lost else ""
    finding = DarknetError(
        f"at {net.width}x{net.height}{on_tiles}, {small} of {len(shortest)} boxes are too small: "
        f"they have a side under {least:g} pixels, half of the finest head's cell. "
        f"{dropped}{remedy}",
        net.place_of("tile" if net.tile else "width"),
    )
    is_worrying = small > MOST_TOO_SMALL * len(shortest)
    result.add("warning" if is_worrying else "note", "small boxes", finding)


def check_crowding(plan: Plan, samples: Dataset) -> None:
    """Warns if an image has more boxes than training takes. Of a tile it takes all."""
    head = plan.heads[-1]
    crowded = max(range(len(samples)), key=lambda index: len(samples.truths(index)))
    if (count := len(samples.truths(crowded))) > head.max and not plan.net.tile:
        cause = f"{samples.images[crowded]} has {count} boxes, but training takes only {head.max}"
        warn(f"{cause}; set max={count} in the last head", head.place_of("max"))


def check_anchor_fit(result: CheckResult, plan: Plan, sizes: Floats) -> None:
    """`sizes` are the (N, 2) widths and heights of the boxes, in the network's pixels."""
    anchors, place = anchors_in_use(plan), plan.heads[-1].place_of("anchors")
    iou, covered = float(fit(sizes, anchors)[1].mean()), coverage(sizes, anchors, plan)
    text = (
        f"the anchors fit with an average IoU of {iou:.1%}, and {covered:.1%} of the boxes have "
        f"one within a factor of {anchor_ratio(plan):g}"
    )
    # Kept outputs have learnt their anchors, and lose far more from new ones than a fit gains.
    may_change = not (plan.net.auto_anchor or plan.net.keep_boxes)
    if may_change and (covered < WELL_COVERED or iou < _POOR_IOU):
        warn(f"{text}; set auto_anchor=1 in [net], or give init -anchors", place)
    else:
        result.add("note", "anchors", DarknetError(text, place))


def _advised_tile(dataset: Dataset, net: Net, least: float) -> int | None:
    """The largest tile in which nearly all boxes have `least` network pixels, if tiles would help.

    It is never smaller than the network, which would only enlarge the pixels.
    """
    measured = [(shares * size, max(size)) for shares, size in measured_boxes(dataset)]
    if not any(len(sides) for sides, _ in measured):
        return None
    shortest = np.concatenate([sides.min(axis=1) for sides, _ in measured])
    image_sides = np.concatenate([np.full(len(sides), longer) for sides, longer in measured])
    side, small = max(net.width, net.height), np.quantile(shortest, _RARE_SHARE, method="lower")
    tile = max(side, int(min(side, _USUAL_SIDE) * small / least) // _TILE_STEP * _TILE_STEP)
    is_large_image = np.median(image_sides[shortest <= 2 * small]) >= _TILES_ACROSS * tile
    return tile if is_large_image and (not net.tile or tile < net.tile) else None
