"""Lets a model be scored on a dataset that has other classes, or has them in another order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.class_names import matching_classes, same_classes, some_names
from darknet_py.cfg.layers.heads import FIRST_CLASS, Head
from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import StrPath
from darknet_py.infer.backends.engine import Engine
from darknet_py.media.images import Pixels


def in_dataset_order(
    engine: Engine, own: Sequence[str], dataset: Sequence[str], where: StrPath
) -> Engine:
    """`engine`, whose classes are `own`, with its scores under the numbers of the `dataset`."""
    if same_classes(own, dataset):
        return engine
    if not (numbers := matching_classes(own, dataset)):
        cause = f"it has none of the model's classes, which are {some_names(own)}"
        raise DarknetError(cause, where)
    known, parts = set(numbers.values()), ["the model's classes are matched to these by name"]
    if unknown := [name for number, name in enumerate(dataset) if number not in known]:
        parts.append(f"it cannot find {some_names(unknown)}, which counts as an AP of 0")
    if unlabelled := [name for number, name in enumerate(own) if number not in numbers]:
        parts.append(f"its boxes of {some_names(unlabelled)} are left out")
    warn("; ".join(parts), where)
    return _RenumberedEngine(engine, numbers, len(dataset))


class _RenumberedEngine(Engine):
    def __init__(self, engine: Engine, numbers: dict[int, int], classes: int) -> None:
        layers = engine.plan.layers
        layers = tuple(replace(x, classes=classes) if isinstance(x, Head) else x for x in layers)
        super().__init__(replace(engine.plan, layers=layers))
        self.batch_size, self.streams = engine.batch_size, engine.streams
        self._engine, self._numbers = engine, numbers

    def prepare(self) -> None:
        self._engine.prepare()

    def __call__(self, inputs: Floats) -> Floats:
        return self._renumbered(self._engine(inputs))

    def step(self, inputs: Floats, state: dict[int, Floats]) -> tuple[Floats, dict[int, Floats]]:
        rows, state = self._engine.step(inputs, state)
        return self._renumbered(rows), state

    def likely_rows(
        self, images: Sequence[Pixels], letter_box: bool, thresh: float
    ) -> list[Floats]:
        return [*map(self._renumbered, self._engine.likely_rows(images, letter_box, thresh))]

    def _renumbered(self, rows: Floats) -> Floats:
        scores = np.zeros((*rows.shape[:-1], self.plan.classes), np.float32)
        scores[..., [*self._numbers.values()]] = rows[..., FIRST_CLASS:][..., [*self._numbers]]
        return np.concatenate([rows[..., :FIRST_CLASS], scores], -1)
