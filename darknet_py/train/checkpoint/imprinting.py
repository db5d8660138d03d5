"""Starts each new class of a branch from the old classes that it is mistaken for.

A class's output learns only at labelled objects. Started from nothing, it learns to say yes to any
object, and a branch that has seen only raccoons then finds them among people and cars. A blend of
the old model's cat, dog and bear knows from the start what is no raccoon.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.boxes.overlaps import overlap_blocks
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.plan import Plan
from darknet_py.data.dataset import Dataset
from darknet_py.data.labels import CLASS
from darknet_py.errors import DarknetError
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import decode_image
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model

_IMAGES_PER_CLASS, _MOST_IMAGES = 32, 256
_LEAST_SCORE, _LEAST_IOU = 0.02, 0.4


def imprinted(
    weights: Weights, plan: Plan, old: Model[Weights], new_classes: Sequence[int], dataset: Dataset
) -> Weights:
    """`weights` have been carried over to `plan` from the `old` model."""
    # A merged model has more heads, but the branch is cut from its first ones.
    ours, theirs = plan.heads, old.plan.heads
    outputs = {
        x.index - 1: old.weights.layers[y.index - 1] for x, y in zip(ours, theirs, strict=False)
    }
    # On the CPU, so that the processes of a run on several devices get the very same values.
    engine = Runtime("cpu", "fp32", "torch").build(
        plan.with_keys(class_keys(plan, old.plan.classes)),
        replace(weights, layers=weights.layers | outputs),
    )
    scores = _old_scores(Predictor(engine), dataset, new_classes, plan.classes)
    found = [number for number in new_classes if scores[number].any()]
    shares = scores[found] / scores[found].sum(axis=1, keepdims=True)

    layers = dict(weights.layers)
    for head in ours:
        anchors, first, arrays = len(head.own_anchors), head.box_channels + 1, {}
        for name, array in layers[head.index - 1].items():
            # Both are (anchors, channels of an anchor, inputs).
            new = array.reshape(anchors, first + plan.classes, -1).copy()
            known = outputs[head.index - 1][name].reshape(anchors, first + old.plan.classes, -1)
            new[:, first:][:, found] = shares @ known[:, first:]
            arrays[name] = new.reshape(array.shape)
        layers[head.index - 1] = arrays
    return replace(weights, layers=layers)


def _old_scores(old: Predictor, dataset: Dataset, wanted: Sequence[int], classes: int) -> Floats:
    """(classes, old classes): the sum of the old model's scores at the boxes of each class."""
    sums, looks = np.zeros((classes, old.plan.classes), np.float32), np.zeros(classes, int)
    looks[[*wanted]], images = _IMAGES_PER_CLASS, 0
    for index in np.random.default_rng(0).permutation(len(dataset)):
        truths = dataset.truths(index)
        class_ids = truths[:, CLASS].astype(int)
        if (looks[class_ids] > 0).any() and (images := images + 1) <= _MOST_IMAGES:
            looks[class_ids] -= 1
            with suppress(DarknetError):  # the loader reports an unreadable image
                pixels = decode_image(dataset.images[index], old.plan.net.channels).pixels
                [candidates] = old.candidates([pixels], _LEAST_SCORE)
                boxes, scores = ScoredBoxes.from_rows(candidates, _LEAST_SCORE)
                for rows, columns, ious in overlap_blocks(truths[:, :CLASS], boxes):
                    np.add.at(sums, class_ids[rows], (ious > _LEAST_IOU) @ scores[columns])
    return sums
