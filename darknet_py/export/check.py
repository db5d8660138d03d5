"""Compares an exported model's outputs with those of the torch network."""

from pathlib import Path

import cv2
import numpy as np

from darknet_py.boxes.geometry import Bools, Floats, from_corners, to_corners
from darknet_py.boxes.nms import best_class_only, survivors
from darknet_py.boxes.scored import ScoredBoxes, for_classes
from darknet_py.cfg.class_thresholds import lowest
from darknet_py.cfg.layers.heads import OBJECTNESS
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, warn
from darknet_py.graph.interface import Interface
from darknet_py.graph.layouts import corners_and_scores
from darknet_py.graph.models import layers_model
from darknet_py.graph.nms import MOST_CANDIDATES, Thresholds
from darknet_py.infer.backends.calibration import BARELY_TRAINED, sample_inputs
from darknet_py.infer.exported_files import session_factory
from darknet_py.infer.predictor import LARGEST_BOX
from darknet_py.weights.format import Weights

# fp32 is judged by its largest error. In the others rounding makes single values stray, so they
# are judged by their mean error.
TOLERANCES = {"fp32": 2e-3, "fp16": 0.01, "int8": 0.05}

_SYNTHETIC_IMAGES = 2
_CALIBRATION_IMAGES = 8  # int8's error differs fourfold between photographs
_SLOTS_PER_IMAGE = 50


def checked_inputs(plan: Plan, calibration: Path | None) -> Floats:
    """(B, C, H, W). int8 is accurate only on images like those that it was calibrated on."""
    if not calibration:
        return synthetic_inputs(plan, _SYNTHETIC_IMAGES)
    samples = sample_inputs(plan, calibration, _CALIBRATION_IMAGES)
    return np.ascontiguousarray(np.stack(list(samples)).transpose(0, 3, 1, 2))


def checked_error(
    plan: Plan,
    weights: Weights,
    interface: Interface,
    inputs: Floats,
    runs: list[list[Floats]],
    expected: Floats,
    precision: str,
    path: Path,
) -> float:
    """Raises unless `runs`, the model's outputs for `inputs`, agree with the `expected` ones."""
    if not has_scores(expected).any():
        raise DarknetError(BARELY_TRAINED, weights.path)
    errors = differences(interface, runs, expected)
    error = float(errors.max() if precision == "fp32" else errors.mean())

    remedy = "" if precision == "fp32" else "; export it in fp32"
    overflows = precision == "fp16" and _exceeds_fp16(plan, weights, inputs)
    if overflows or not np.isfinite(error):
        cause = f"the network's values overflow {precision}{remedy}"
    elif error > TOLERANCES[precision]:
        cause = f"in {precision} it differs from the network by {error:.2g}{remedy}"
    elif interface.nms and not all(nms_agrees(plan, x, interface.nms) for x in runs):
        cause = "its NMS keeps other boxes; export it without"
    else:
        if not has_scores(expected).all():  # the file is faithful, but a head is of no use
            warn(BARELY_TRAINED, weights.path)
        return error
    if has_enormous_boxes(expected):  # values so large that rounding alone changes results
        raise DarknetError(BARELY_TRAINED, weights.path)
    raise DarknetError(f"not saved: {cause}", path)


def _exceeds_fp16(plan: Plan, weights: Weights, inputs: Floats) -> bool:
    """Running the fp16 model cannot show this, because a CPU computes its layers in fp32."""
    session = session_factory()(layers_model(plan, weights, range(len(plan.layers))))
    outputs = session(np.ascontiguousarray(inputs[:1].transpose(0, 2, 3, 1)))
    return any(np.abs(output).max() > np.finfo(np.float16).max for output in outputs)


def synthetic_inputs(plan: Plan, count: int) -> Floats:
    """(count, C, H, W) smooth blotches, to which a trained network responds more than to noise."""
    net, rng = plan.net, np.random.default_rng(0)
    planes = rng.random((count * net.channels, 12, 12), np.float32)
    enlarged = np.array([cv2.resize(plane, (net.width, net.height)) for plane in planes])
    return enlarged.reshape(count, net.channels, net.height, net.width)


def has_scores(expected: Floats) -> Bools:
    """For each slot of an engine's outputs, or each classified image: are its scores finite?"""
    scores = expected if expected.ndim == 2 else expected[..., OBJECTNESS:]
    return np.asarray(np.isfinite(scores).all(axis=-1))


def has_enormous_boxes(expected: Floats) -> bool:
    """Whether an engine's outputs hold boxes that only a barely trained network gives."""
    return expected.ndim == 3 and not (np.abs(expected[..., :OBJECTNESS]) < LARGEST_BOX).all()


@np.errstate(over="ignore", invalid="ignore")
def differences(interface: Interface, runs: list[list[Floats]], expected: Floats) -> Floats:
    """The model's largest error in each of the best-scoring slots, or in each classified image.

    `runs` holds the exported model's outputs for each batch, and `expected` is what an engine gives
    for the same inputs.
    Only what `has_scores` is compared. The error of a value above 1 is relative.
    """
    compared = has_scores(expected)
    outputs = [np.concatenate(parts)[: len(expected)] for parts in zip(*runs, strict=True)]
    if expected.ndim == 2:
        return _errors(outputs[0][compared], expected[compared]).max(axis=1)
    boxes, scores = (output[compared] for output in corners_and_scores(interface, outputs))
    wanted = ScoredBoxes.from_rows(expected[compared], -np.inf)
    count = _SLOTS_PER_IMAGE * len(expected)
    best = np.argsort(-np.maximum(scores, wanted.scores).max(axis=1))[:count]
    box_errors = _errors(_bounded(boxes[best]), _bounded(to_corners(wanted.boxes[best])))
    largest = np.hstack([box_errors, np.abs(scores - wanted.scores)[best]]).max(axis=1)
    return largest if np.isfinite(scores).all() else np.full_like(largest, np.nan)


def _errors(got: Floats, expected: Floats) -> Floats:
    return np.abs(got - expected) / np.maximum(1, np.abs(expected))


def _bounded(corners: Floats) -> Floats:
    """Detection drops boxes beyond `LARGEST_BOX`, so it does not matter how far beyond they are."""
    return np.nan_to_num(corners, nan=LARGEST_BOX).clip(-LARGEST_BOX, LARGEST_BOX)


@np.errstate(over="ignore", invalid="ignore")
def nms_agrees(plan: Plan, outputs: list[Floats], thresholds: Thresholds) -> bool:
    """Whether the model's `detections` are what our NMS keeps of its `boxes` and `scores`."""
    detections, count, unmatched = outputs[0], 0, 0
    for image, (corners, scores) in enumerate(zip(*outputs[1:], strict=True)):
        if thresholds.agnostic:
            scores = best_class_only(scores)
        best = np.argsort(-scores.ravel(), kind="stable")[:MOST_CANDIDATES]
        rows, classes = np.divmod(
            best[scores.ravel()[best] > lowest(thresholds.score)], plan.classes
        )
        boxes, values = from_corners(corners[rows]), scores[rows, classes]
        groups = None if thresholds.agnostic else classes
        kept = survivors(boxes, values, thresholds.overlap, plan.heads[-1].nms_exponent, groups)
        kept = kept[values[kept] > for_classes(thresholds.score, classes[kept])]
        count += len(kept)
        unmatched += len(np.setxor1d(values[kept], detections[detections[:, 0] == image, 5]))
    return unmatched <= 0.01 * count  # an overlap at the threshold may round either way
