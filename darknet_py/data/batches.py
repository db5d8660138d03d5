"""Training mini-batches. Images are drawn with replacement: Darknet has no epochs."""

from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from darknet_py.boxes import Floats
from darknet_py.cfg.plan import Plan
from darknet_py.data.augment import Augmenter, Sample
from darknet_py.data.dataset import Dataset
from darknet_py.data.mosaic import mosaic
from darknet_py.data.randomness import Stream, generator
from darknet_py.errors import DarknetError
from darknet_py.media.images import Pixels, Size, read_image

_REDRAWS = 100


class Request(NamedTuple):
    iteration: int
    subdivision: int
    size: Size


class Batch(NamedTuple):
    images: Pixels  # (B, height, width, channels)
    truths: Floats  # (B, T, 5), padded with rows of zeros
    unreadable: list[str]


@dataclass(frozen=True)
class BatchMaker:
    dataset: Dataset
    plan: Plan
    seed: int

    def __call__(self, request: Request) -> Batch:
        count = self.plan.net.mini_batch
        unreadable: list[str] = []
        slots = range(request.subdivision * count, (request.subdivision + 1) * count)
        samples = [self._sample(request, slot, unreadable) for slot in slots]
        truths = np.zeros((count, max(1, *(len(s.truths) for s in samples)), 5), np.float32)
        for padded, sample in zip(truths, samples, strict=True):
            padded[: len(sample.truths)] = sample.truths
        return Batch(np.stack([sample.image for sample in samples]), truths, unreadable)

    def _sample(self, request: Request, slot: int, unreadable: list[str]) -> Sample:
        rng = generator(self.seed, Stream.SAMPLES, request.iteration, slot)
        augmenter = Augmenter(self.plan.net, self.plan.heads[-1], request.size, rng)
        if self.plan.net.mosaic and rng.random() < 0.5:
            return mosaic(augmenter, [self._draw(rng, unreadable) for _ in range(4)])
        return augmenter(self._draw(rng, unreadable))

    def _draw(self, rng: np.random.Generator, unreadable: list[str]) -> Sample:
        count = len(self.dataset)
        draws = (int(rng.integers(count)) for _ in range(_REDRAWS))
        for index in chain(draws, range(count)):
            try:
                image = read_image(self.dataset.images[index], self.plan.net.channels)
                return Sample(image, self.dataset.truths(index))
            except DarknetError:
                unreadable.append(self.dataset.images[index])
        raise DarknetError("none of its images can be read any more", self.dataset.source)
