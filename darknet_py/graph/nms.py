"""Darknet's NMS as nodes. ONNX's own operator lacks the DIoU measure that most cfgs ask for.

Start with every box kept, and repeat "keep a box unless a better kept box overlaps it" until
nothing changes. That gives exactly the greedy result, in a few rounds (Cluster-NMS, Zheng et al.,
arXiv 2005.03572).
"""

from typing import NamedTuple

import numpy as np

from darknet_py.boxes.scored import for_classes
from darknet_py.cfg.class_thresholds import ByClass, Threshold, lowest
from darknet_py.cfg.plan import Plan
from darknet_py.graph.builder import Graph, Value

MOST_CANDIDATES = 2000  # pairs of a box and a class in one image; the best are taken


class Thresholds(NamedTuple):
    """The score that a box must exceed, and the overlap above which a better one suppresses it."""

    score: Threshold
    overlap: float
    agnostic: bool = False  # a box has only its best class, and may be suppressed by any other


def suppressed(plan: Plan, boxes: Value, scores: Value, thresholds: Thresholds) -> Value:
    """(B, S, 4) corners and (B, S, C) scores to (N, 7) rows of image, corners, score and class."""
    graph, least = boxes.graph, lowest(thresholds.score)
    graph.scope = "nms"
    if thresholds.agnostic:
        likeliest = scores.op("ArgMax", dtype=np.int64, axis=2)
        scores = scores * likeliest.op("Equal", np.arange(plan.classes), dtype=bool)
    flat = scores.reshape(0, -1)
    most = (flat > least).cast(np.float32).sum(1).max(0).reshape(1)
    count = most.clip(1, MOST_CANDIDATES).cast(np.int64)
    best, places = graph.node("TopK", [flat, count], np.float32, np.int64, axis=1)
    best, places = best.reshape(0, 0, 1), places.reshape(0, 0, 1)
    numbers = places.op("Mod", plan.classes)
    classes = numbers.cast(np.float32)
    chosen = boxes.op("GatherND", places / plan.classes, batch_dims=1)

    ones = best * 0 + 1
    rank = ones.op("CumSum", graph.constant(1, np.int64))
    image = ones.op("CumSum", graph.constant(0, np.int64)) - 1
    overlaps = _overlap(chosen, plan.heads[-1].nms_exponent) > thresholds.overlap
    are_rivals = ones
    if not thresholds.agnostic:
        are_rivals = 1 - (classes - _as_row(classes)).op("Abs").clip(0, 1)
    is_beaten_by = are_rivals * overlaps * (rank > _as_row(rank))

    needed = graph.constant(for_classes(thresholds.score), np.float32)
    if isinstance(thresholds.score, ByClass):
        needed = needed.op("Gather", numbers, axis=0)
    kept = _kept(is_beaten_by, ones) * (best > needed)
    rows = image.concat(chosen, best, classes, axis=2).reshape(-1, 7)
    return rows.op("Gather", kept.reshape(-1).op("NonZero", dtype=np.int64).reshape(-1), axis=0)


def _as_row(column: Value) -> Value:
    """(B, N, 1) as (B, 1, N), so that it broadcasts against a column to all pairs."""
    return column.transpose(0, 2, 1)


def _overlap(boxes: Value, exponent: float | None) -> Value:
    """(B, N, 4) corners to their (B, N, N) IoU, less DIoU's distance term with an `exponent`."""
    shared, areas, hulls, distances = [], [], [], []
    for axis in (0, 1):
        low, high = boxes[..., axis : axis + 1], boxes[..., axis + 2 : axis + 3]
        shared.append((high.op("Min", _as_row(high)) - low.op("Max", _as_row(low))).clip(0))
        areas.append(high - low)
        if exponent is not None:
            hulls.append(high.op("Max", _as_row(high)) - low.op("Min", _as_row(low)))
            distances.append((low + high - _as_row(low + high)) / 2)
    area, both = areas[0] * areas[1], shared[0] * shared[1]
    iou = both / (area + _as_row(area) - both).clip(1e-30)
    if exponent is None:
        return iou
    distance, diagonal = (x * x + y * y for x, y in (distances, hulls))
    return iou - (distance / diagonal.clip(1e-30)).op("Pow", exponent)


def _kept(is_beaten_by: Value, alive: Value) -> Value:
    """Runs the rounds in a Loop node. Takes (B, N, N) and (B, N, 1) of 0 or 1; gives (B, N, 1)."""
    body, shape = Graph("round"), ("batch", "candidates", 1)
    body.input("round/number", np.int64, ())
    body.input("round/goes_on", bool, ())
    before = body.input("round/before", np.float32, shape)
    after = 1 - Value(body, is_beaten_by.name, alive.dtype).op("MatMul", before).clip(0, 1)
    body.output("round/changed", (after - before).op("Abs").op("ReduceMax", keepdims=0) > 0, ())
    body.output("round/after", after, shape)
    graph = alive.graph
    starts = [graph.constant(MOST_CANDIDATES, np.int64), graph.constant(True, bool), alive]
    return graph.node("Loop", starts, np.float32, body=body)[0]
