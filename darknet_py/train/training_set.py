"""Our dataset and augmentation, for a training loop of one's own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from darknet_py.cfg.data_file import is_data_file, load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.data.dataset import load_dataset
from darknet_py.data.loading.batches import DetectorBatches
from darknet_py.data.loading.cache import ImageCache
from darknet_py.errors import warn
from darknet_py.files.io import StrPath
from darknet_py.nn.network import Network


class TrainingSet(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """Labelled images, augmented as `detector train` would for a cfg, for torch's `DataLoader`.

    An item is a (channels, height, width) image from 0 to 1, and (N, 5) labels with a label file's
    columns. The augmentation is drawn from torch's generator, so `torch.manual_seed` repeats it.
    """

    def __init__(self, source: StrPath, cfg: StrPath | Network) -> None:
        """`source` is a .data file, whose train list is used, a list of images or a folder."""
        plan = cfg.plan if isinstance(cfg, Network) else load_plan(cfg)
        plan.require_detector()
        listed = load_data_file(source).existing("train") if is_data_file(source) else Path(source)
        dataset = load_dataset(listed, plan.classes)
        cache = ImageCache.for_net(dataset.images, plan.net)
        self._maker = DetectorBatches(dataset, plan, 0, cache)

    def __len__(self) -> int:
        return len(self._maker.epoch)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        unreadable: list[str] = []
        image, truths = self._maker.sample_of(index, rng, unreadable)
        for path in unreadable:
            warn("it cannot be read, so another image takes its place", path)
        pixels = torch.from_numpy(np.divide(image, 255, dtype=np.float32))
        return pixels.permute(2, 0, 1), torch.from_numpy(np.roll(truths, 1, axis=1))

    @staticmethod
    def collate(items: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, list[Tensor]]:
        """The `collate_fn`: (B, channels, height, width) images, and a list of their labels."""
        return torch.stack([image for image, _ in items]), [labels for _, labels in items]
