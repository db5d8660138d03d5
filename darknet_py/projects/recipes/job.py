"""What a recipe is fitted to, and the arithmetic that all recipes share."""

import math
from dataclasses import dataclass, field

from darknet_py.cfg.net import Net
from darknet_py.data.dataset import Dataset
from darknet_py.data.tiles import as_trained


@dataclass(frozen=True)
class Job:
    """What a network is to learn, for how long, and where."""

    dataset: Dataset  # the training images
    classes: int
    epochs: float | None  # None lets the recipe choose
    is_on_gpu: bool
    sided_class: str | None = None  # one that forbids mirroring
    _tiles: dict[tuple[int, float], Dataset] = field(default_factory=dict, repr=False)

    def samples(self, net: Net) -> Dataset:
        """What an epoch consists of: the images, or their tiles, which are slow to lay out."""
        if (shape := (net.tile, net.width / net.height)) not in self._tiles:
            self._tiles[shape] = as_trained(self.dataset, net)
        return self._tiles[shape]


def iterations_for(epochs: float, samples: int, batch: int) -> int:
    return max(1, math.ceil(round(epochs * samples / batch, 6)))  # 800.0000001 is 800


def subdivisions_for(batch: int, mini_batch: int) -> int:
    return 1 if batch % mini_batch else batch // mini_batch
