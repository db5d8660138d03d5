"""The network's width and height for a dataset: its images' shape, and room for small boxes."""

import math

import numpy as np

from darknet_py.cfg.plan import Plan
from darknet_py.data.anchors import MOST_TOO_SMALL, box_sizes, least_side, measured_boxes
from darknet_py.data.dataset import Dataset
from darknet_py.data.labels import CLASS
from darknet_py.media.images import Size

# Sizes here are the side of a square of the same area, in pixels.
_LEAST_SIZE, _MOST_SIZE = 224, 640
_SMALL_BOX = 20  # what the small boxes should measure
_SMALL_SHARE = 0.1  # of the boxes may be smaller still
_MOST_ASPECT = 4


def largest_stride(plan: Plan) -> int:
    """The number of which the network's sides must be multiples."""
    ratio = plan.net.width / min(head.previous.width for head in plan.heads)
    return 2 ** round(math.log2(ratio))  # the width at hand may not be such a multiple


def input_size(dataset: Dataset, stride: int, width: int | None, height: int | None) -> Size:
    """The size for `dataset`. A side that is given stays, and the other follows it."""
    sizes = np.array([size for _, size in measured_boxes(dataset)] or [(1, 1)])
    aspect = np.median(sizes[:, 0] / sizes[:, 1]).clip(1 / _MOST_ASPECT, _MOST_ASPECT)
    # A network that is larger than the images would see no more of them.
    size = min(_SMALL_BOX / _small_box(dataset), np.sqrt(np.median(sizes.prod(axis=1))))
    size = min(max(size, _LEAST_SIZE), _MOST_SIZE)

    def rounded(side: float) -> int:
        return max(1, round(side / stride)) * stride

    width = width or rounded(height * aspect if height else size * math.sqrt(aspect))
    return width, height or rounded(width / aspect)


def enlarged_for_small_boxes(plan: Plan, dataset: Dataset) -> Size:
    """The plan's size, or a larger one if its heads are too coarse for many of the boxes.

    That may pass the images' own size, which adds no detail but gives each box more cells.
    """
    net, stride = plan.net, largest_stride(plan)
    shortest = box_sizes(dataset, plan).min(axis=1)
    small = float(np.quantile(shortest, MOST_TOO_SMALL, method="lower")) if len(shortest) else 1e9
    wanted, most = least_side(plan) / small, _MOST_SIZE / math.sqrt(net.width * net.height)
    factor, whole = (wanted, math.ceil) if wanted < most else (most, round)
    width, height = (max(x, whole(x * factor / stride) * stride) for x in (net.width, net.height))
    return width, height


def _small_box(dataset: Dataset) -> float:
    """The size of a small box, as a share of the image's. As in mAP, all classes weigh the same."""
    truths = dataset.all_truths
    truths = truths[truths[:, 2:CLASS].prod(axis=1) > 0]  # a tiny area may round to 0
    if not len(truths):
        return 1
    sizes, classes = np.sqrt(truths[:, 2:CLASS].prod(axis=1)), truths[:, CLASS].astype(int)
    order = np.argsort(sizes)
    weights = np.cumsum(1 / np.bincount(classes)[classes[order]])
    return float(sizes[order[np.searchsorted(weights, _SMALL_SHARE * weights[-1])]])
