"""-show_imgs: the augmented samples with their truths, as the network gets them."""

from pathlib import Path

from darknet_py.detections import Detections
from darknet_py.media.draw import draw_detections
from darknet_py.media.images import image_size, write_jpeg
from darknet_py.train.loader import MiniBatch
from darknet_py.train.tasks import Task

PREVIEWED_IMAGES = 64  # Darknet writes every sample of the run, which fills a disk


def write_previews(batch: MiniBatch, iteration: int, first_slot: int, task: Task) -> None:
    samples = zip(batch.images.numpy(), batch.truths.numpy(), strict=True)
    for slot, (image, truths) in enumerate(samples, first_slot):
        boxes = Detections.from_scored(task.pictured(truths), *image_size(image), task.names)
        picture = draw_detections(image, boxes, with_scores=False)
        write_jpeg(Path(f"aug_{iteration}_{slot}.jpg"), picture)
