"""-show_imgs: the augmented samples with their boxes, as the network gets them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.data.labels import CLASS
from darknet_py.detections import Detections, ScoredBoxes
from darknet_py.media.draw import draw_detections
from darknet_py.media.images import image_size, write_jpeg
from darknet_py.train.loader import MiniBatch

PREVIEWED_IMAGES = 64  # Darknet writes every sample of the run, which fills a disk


def write_previews(batch: MiniBatch, iteration: int, first_slot: int, names: Sequence[str]) -> None:
    samples = zip(batch.images.numpy(), batch.truths.numpy(), strict=True)
    for slot, (image, padded) in enumerate(samples, first_slot):
        truths = padded[padded[:, 0] > 0]
        scores = (truths[:, CLASS:] == np.arange(len(names))).astype(np.float32)
        labelled = ScoredBoxes(truths[:, :CLASS], scores)
        boxes = Detections.from_scored(labelled, *image_size(image), names)
        picture = draw_detections(image, boxes, with_scores=False)
        write_jpeg(Path(f"aug_{iteration}_{slot}.jpg"), picture)
