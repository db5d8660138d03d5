"""Training mini-batches. Unless the cfg shuffles, images are drawn at random, as in Darknet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import chain, islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.plan import Plan
from darknet_py.data.augment.classifier import ClassifierAugmenter
from darknet_py.data.augment.detector import DetectorAugmenter
from darknet_py.data.augment.mixing import cutmix, mixup
from darknet_py.data.augment.mosaic import mosaic
from darknet_py.data.augment.mosaic_yolov5 import yolov5_mosaic
from darknet_py.data.augment.occlusion import occlude
from darknet_py.data.augment.photometric import jitter_contrast
from darknet_py.data.augment.rotation import rotate
from darknet_py.data.augment.sample import Sample
from darknet_py.data.augment.visibility import unoccluded_truths
from darknet_py.data.classified import ClassifiedImages
from darknet_py.data.dataset import Dataset
from darknet_py.data.loading.cache import ImageCache
from darknet_py.data.randomness import Stream, generator
from darknet_py.data.tiles import TiledDataset, draw_tile
from darknet_py.errors import DarknetError
from darknet_py.media.images import Pixels, Size

DatasetT = TypeVar("DatasetT", Dataset, ClassifiedImages)
Draw = Callable[[], tuple[Pixels, int]]  # gives a random image and its index in the dataset

_REDRAWS = 100  # random tries for a readable image, before every image is tried in order


class Request(NamedTuple):
    """Names one mini-batch. With the seed, it decides every random choice in it."""

    iteration: int
    samples: range  # the indices of its samples in the iteration's whole batch
    size: Size


class MiniBatch(NamedTuple):
    """An augmented mini-batch."""

    images: Pixels  # (B, height, width, channels)
    truths: Floats  # (B, T, 5) boxes padded with rows of zeros, or (B, classes) targets
    unreadable: list[str]  # images that were drawn, could not be read, and were replaced


@dataclass(frozen=True)
class BatchMaker(Generic[DatasetT]):
    """Makes the mini-batch for a request. It keeps no state, so any worker gives the same one."""

    dataset: DatasetT
    plan: Plan
    seed: int
    cache: ImageCache

    def __call__(self, request: Request) -> MiniBatch:
        unreadable: list[str] = []

        def sample_for(number: int) -> Sample:
            rng = generator(self.seed, Stream.SAMPLES, request.iteration, number)
            indices = chain(self._epochs_next(request.iteration, number), self._at_random(rng))
            return self._sample(lambda: self._draw(indices, unreadable), request.size, rng)

        samples: list[Sample] = list(map(sample_for, request.samples))
        rows = max(1, *(len(sample.truths) for sample in samples))
        truths = np.zeros((len(samples), rows, *samples[0].truths.shape[1:]), np.float32)
        for padded, sample in zip(truths, samples, strict=True):
            padded[: len(sample.truths)] = sample.truths
        return MiniBatch(np.stack([sample.image for sample in samples]), truths, unreadable)

    @property
    def epoch(self) -> Sequence[int] | NDArray[np.intp]:
        """The first image of each of an epoch's samples, as its index in the dataset."""
        return range(len(self.dataset))

    def sample_of(self, number: int, rng: np.random.Generator, unreadable: list[str]) -> Sample:
        """The sample with this `number` in `epoch`."""
        net, indices = self.plan.net, chain([int(self.epoch[number])], self._at_random(rng))
        return self._sample(lambda: self._draw(indices, unreadable), (net.width, net.height), rng)

    def _sample(self, draw: Draw, size: Size, rng: np.random.Generator) -> Sample:
        raise NotImplementedError

    def _epochs_next(self, iteration: int, number: int) -> Iterator[int]:
        """With `shuffle`, a sample's first image. Any others, as for a Mosaic, are random."""
        net, count = self.plan.net, len(self.epoch)
        if net.shuffle:
            epoch, place = divmod((iteration - 1) * net.images_per_iteration + number, count)
            yield int(self.epoch[int(_epoch_order(self.seed, epoch, count)[place])])

    def _at_random(self, rng: np.random.Generator) -> Iterator[int]:
        while True:
            yield int(self.epoch[int(rng.integers(len(self.epoch)))])

    def _draw(self, indices: Iterator[int], unreadable: list[str]) -> tuple[Pixels, int]:
        for index in chain(islice(indices, _REDRAWS), range(len(self.dataset))):
            try:
                return self.cache.read(index), index
            except DarknetError:
                unreadable.append(self.dataset.images[index])
        raise DarknetError("none of its images can be read any more", self.dataset.source)


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return generator(seed, Stream.EPOCHS, epoch).permutation(count)


class DetectorBatches(BatchMaker[Dataset]):
    """Mini-batches for a detector, with the augmentations that its cfg asks for."""

    @cached_property
    def epoch(self) -> Sequence[int] | NDArray[np.intp]:
        """With `tile`, an image counts once for each tile that it takes to cover it."""
        net = self.plan.net
        return TiledDataset(self.dataset, net).image_numbers if net.tile else super().epoch

    def _sample(self, draw: Draw, size: Size, rng: np.random.Generator) -> Sample:
        net = self.plan.net
        if net.tile:
            draw = cache(draw)  # a large image is slow to decode, so a sample's tiles share one

        def source() -> Sample:
            image, index = draw()
            return draw_tile(Sample(image, self.dataset.truths(index)), net, rng)

        augmenter = DetectorAugmenter(net, self.plan.heads[-1], size, rng)
        if net.uses_mosaic and net.mosaic_kind == "yolov5":
            sample = yolov5_mosaic(augmenter, [source() for _ in range(4)])
        elif net.uses_mosaic and rng.random() < 0.5:
            sample = mosaic(augmenter, [source() for _ in range(4)])
        elif net.uses_mixup and rng.random() < 0.5:
            sample = mixup(augmenter(source()), augmenter(source()))
        else:
            sample = augmenter(source())

        if net.box_cutmix and rng.random() < net.box_cutmix:
            sample = cutmix(sample, augmenter(source()), rng)
        if net.box_rotation:
            sample = rotate(sample, net.box_rotation * rng.uniform(-1, 1))
        image, hidden = occlude(jitter_contrast(sample.image, net, rng), net, rng)
        truths = sample.truths if hidden is None else unoccluded_truths(sample.truths, hidden)
        return Sample(image, truths[: augmenter.most_truths])


class ClassifierBatches(BatchMaker[ClassifiedImages]):
    """Mini-batches for a classifier, with the augmentations that its cfg asks for."""

    def _sample(self, draw: Draw, size: Size, rng: np.random.Generator) -> Sample:
        def source() -> tuple[Pixels, int]:
            image, index = draw()
            return image, int(self.dataset.classes[index])

        net = self.plan.net
        image, target = ClassifierAugmenter(net, self.plan.classes, rng)(source)
        return Sample(occlude(jitter_contrast(image, net, rng), net, rng)[0], target)
