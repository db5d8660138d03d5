"""How well anchors fit a dataset, and better ones: by k-means on 1 - IoU, and by mutation."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Floats
from darknet_py.boxes.tiles import tile_size
from darknet_py.cfg.layers.heads import Head, Region
from darknet_py.cfg.plan import Plan
from darknet_py.data.dataset import Dataset
from darknet_py.data.labels import CLASS
from darknet_py.data.tiles import as_trained
from darknet_py.errors import DarknetError
from darknet_py.media.images import Size
from darknet_py.media.resize import letterboxed_size

_MOST_ROUNDS = 1000
_STARTS = 8
_MUTATIONS = 1000
_MEASURED_IMAGES = 5000  # whose own sizes are read, where the boxes' sizes depend on them
WELL_COVERED = 0.98  # a `coverage` below this calls for new anchors
MOST_TOO_SMALL = 0.05  # with a greater share of boxes under the `least_side`, a network does badly
_BOXES_PER_START = 10_000


def cluster(sizes: Floats, count: int, seed: int) -> Floats:
    """(count, 2) anchors by rising area, for (N, 2) widths and heights.

    Darknet starts once, from random boxes. The best of a few starts depends far less on luck.
    """
    rng = np.random.default_rng(seed)
    few = rng.permutation(sizes)[:_BOXES_PER_START]
    distinct = np.unique(few, axis=0)
    starts = (rng.choice(distinct, count, replace=len(distinct) < count) for _ in range(_STARTS))
    best = max((_k_means(few, start) for start in starts), key=lambda x: fit(few, x)[1].mean())
    anchors = _k_means(sizes, best)
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")]


def fit(sizes: Floats, anchors: Floats) -> tuple[NDArray[np.intp], Floats]:
    """For (N, 2) box sizes and (A, 2) anchors: each box's best anchor (N,), and their IoU (N,)."""
    widths, heights = np.ascontiguousarray(sizes.T)
    areas = widths * heights
    nearest, best = np.zeros(len(sizes), np.intp), np.zeros(len(sizes), np.float32)
    for number, (width, height) in enumerate(anchors):
        shared = np.minimum(widths, width) * np.minimum(heights, height)
        iou = shared / (areas + width * height - shared)
        np.putmask(nearest, iou > best, number)
        np.maximum(best, iou, out=best)
    return nearest, best


def box_sizes(dataset: Dataset, plan: Plan, uncut: bool = False) -> Floats:
    """(N, 2) widths and heights in the network's pixels, of the boxes that have an area.

    With tiles, they are the boxes as the tiles cut them, or if `uncut` each whole box once.
    """
    net, size = plan.net, (plan.net.width, plan.net.height)
    dataset = dataset if uncut else as_trained(dataset, net)
    if not (net.letter_box or (net.tile and uncut)):
        return (_with_area(dataset.all_truths) * size).astype(np.float32)
    parts: list[NDArray[np.floating]] = [np.zeros((0, 2))]
    for shares, whole in measured_boxes(dataset):
        view = tile_size(whole, net) if uncut else whole
        shown = letterboxed_size(view, size) if net.letter_box else size
        parts.append(shares * np.divide(whole, view) * shown)
    return np.concatenate(parts, dtype=np.float32)


def least_side(plan: Plan) -> float:
    """The pixels that a box needs on its shorter side: half of the finest head's cell."""
    return plan.net.width / max(head.grid[0] for head in plan.heads) / 2


def measured_boxes(dataset: Dataset) -> Iterator[tuple[Floats, Size]]:
    """For a sample of the readable images: the boxes' (N, 2) sizes in fractions, and its size."""
    for index in np.random.default_rng(0).permutation(len(dataset))[:_MEASURED_IMAGES].tolist():
        with suppress(DarknetError):
            yield _with_area(dataset.truths(index)), dataset.image_size(index)


def anchors_in_use(plan: Plan) -> Floats:
    """(A, 2) the anchors of all heads, each once, in the network's pixels."""
    own = [_in_pixels(plan, head)[list(head.own_anchors)] for head in plan.heads]
    return np.unique(np.concatenate(own), axis=0)


def coverage(sizes: Floats, anchors: Floats, plan: Plan) -> float:
    """The share of boxes with an anchor whose sides are both within `anchor_ratio` of theirs."""
    return float((_side_ratios(sizes, anchors) > 1 / anchor_ratio(plan)).mean())


def anchor_ratio(plan: Plan) -> float:
    """The factor by which a side of a box may differ from its anchor's."""
    return getattr(plan.heads[-1], "anchor_ratio", 4)


def better_anchors(sizes: Floats, plan: Plan) -> list[str]:
    """Overrides that give `plan` fitted anchors, or none if its own are as good."""
    old, rng = anchors_in_use(plan), np.random.default_rng(0)
    if not len(sizes):
        return []
    few = rng.permutation(sizes)[:_BOXES_PER_START]

    def fitness(anchors: Floats) -> float:
        ratios = _side_ratios(few, anchors)
        return float((ratios * (ratios > 1 / anchor_ratio(plan))).mean())

    best = cluster(few, len(old), 0)
    best_fitness = fitness(best)
    for _ in range(_MUTATIONS):
        mutant = best * np.exp(rng.normal(0, 0.1 * rng.random(), best.shape), dtype=np.float32)
        if (mutant_fitness := fitness(mutant)) > best_fitness:
            best, best_fitness = mutant, mutant_fitness
    best = np.rint(best).clip(1)
    if fitness(best) <= fitness(old):
        return []

    # Each takes the place of the old anchor of the same rank, so that every head keeps its scale.
    old, best = (x[np.argsort(x.prod(axis=1), kind="stable")] for x in (old, best))
    successors = {tuple(anchor): new for anchor, new in zip(old, best, strict=True)}
    overrides = []
    for head in plan.heads:
        listed = np.array([successors.get(tuple(x), x) for x in _in_pixels(plan, head)])
        numbers = ",".join(f"{side:g}" for side in listed.ravel() / _unit(plan, head))
        overrides.append(f"{head.index}.anchors={numbers}")
    return overrides


def _with_area(truths: Floats) -> Floats:
    """(N, 2) the widths and heights of those (M, 5) truths that have an area."""
    return truths[(truths[:, 2:CLASS] > 0).all(axis=1), 2:CLASS]


def _unit(plan: Plan, head: Head) -> float:
    """The pixels in one unit of a head's anchors: [region] gives them in grid cells."""
    return plan.net.width / head.previous.width if isinstance(head, Region) else 1


def _in_pixels(plan: Plan, head: Head) -> Floats:
    return (np.array(head.anchor_sizes) * _unit(plan, head)).astype(np.float32)


def _side_ratios(sizes: Floats, anchors: Floats) -> Floats:
    """(N,) for each box, with its best anchor, the worse of the two sides' ratios; 1 is equal."""
    widths, heights = np.log(np.ascontiguousarray(sizes.T))
    gap = np.full(len(sizes), np.inf, np.float32)
    for width, height in np.log(anchors):
        np.minimum(gap, np.maximum(np.abs(widths - width), np.abs(heights - height)), out=gap)
    return np.exp(-gap)


def _k_means(sizes: Floats, anchors: Floats) -> Floats:
    """Moves the (A, 2) anchors to the means of their boxes until no box changes its anchor."""
    anchors, before = anchors.copy(), np.full(len(sizes), -1)
    for _ in range(_MOST_ROUNDS):
        nearest, _ = fit(sizes, anchors)
        if np.array_equal(nearest, before):
            break
        members = np.bincount(nearest, minlength=len(anchors))
        sums = np.stack([np.bincount(nearest, side, len(anchors)) for side in sizes.T], axis=1)
        anchors[members > 0] = sums[members > 0] / members[members > 0, None]
        before = nearest
    return anchors
