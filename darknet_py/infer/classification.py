"""Running and scoring a classifier."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.boxes.hierarchy import class_probabilities, leaf_probabilities
from darknet_py.data.classified import ClassifiedImages
from darknet_py.infer.backends.engine import Engine, input_for
from darknet_py.infer.image_list import run_on_list
from darknet_py.media.images import Pixels


class Accuracy(NamedTuple):
    """A classifier's top-1 and top-k accuracy, as fractions."""

    top: int  # how many guesses count for `among_top`
    first: float
    among_top: float


def classify(engine: Engine, images: Sequence[Pixels]) -> list[Floats]:
    """For each image, (classes,) scores of its centre crop."""
    inputs = np.stack([input_for(engine.plan, image) for image in images])
    return list(class_probabilities(engine.plan, engine(inputs.transpose(0, 3, 1, 2))))


def best_classes(scores: Floats, count: int) -> list[int]:
    """The numbers of the `count` highest of (classes,) scores, the best first."""
    return np.argsort(-scores, kind="stable")[:count].tolist()


def hits(
    engine: Engine, dataset: ClassifiedImages, top: int, part: range
) -> Iterator[tuple[bool, bool]]:
    """For each image in `part`: is its class the first guess, and is it among the `top`?"""
    images = dataset.images[part.start : part.stop]
    results = run_on_list(engine, images, dataset.source, partial(classify, engine))
    for index, scores in enumerate(results, part.start):
        scores = None if scores is None else leaf_probabilities(engine.plan, scores)
        guesses = [] if scores is None else best_classes(scores, top)
        yield dataset.classes[index] in guesses[:1], dataset.classes[index] in guesses


def running_accuracy(engine: Engine, dataset: ClassifiedImages, top: int) -> Iterator[Accuracy]:
    """The accuracy so far, after each image."""
    first = among_top = 0
    for count, hit in enumerate(hits(engine, dataset, top, range(len(dataset))), 1):
        first, among_top = first + hit[0], among_top + hit[1]
        yield Accuracy(top, first / count, among_top / count)
