"""-show_imgs: the augmented samples with their truths, as the network gets them."""

from pathlib import Path

from darknet_py.detections import Detections
from darknet_py.errors import as_warning
from darknet_py.files.outputs import PICTURE, Outputs
from darknet_py.media.drawing import draw_detections
from darknet_py.media.images import write_image
from darknet_py.train.loader import IterationBatch
from darknet_py.train.tasks import Task

_MOST_PREVIEWS = 64  # Darknet writes every sample of the run, which fills a disk


class Previews:
    """Saves a run's first samples as aug_ITERATION_N.jpg in the working directory."""

    def __init__(self, task: Task) -> None:
        self._task, self._left = task, _MOST_PREVIEWS
        self._outputs = Outputs(map(Path, task.batches.dataset.images))

    def write(self, iteration: int, batch: IterationBatch) -> None:
        if not self._left:
            return
        images, truths = (
            x.flatten(0, 1)[: self._left].cpu().numpy() for x in (batch.images, batch.truths)
        )
        self._left -= len(images)
        for number, (image, own) in enumerate(zip(images, truths, strict=True)):
            boxes = Detections.from_scored(self._task.as_boxes(own), *batch.size, self._task.names)
            with as_warning():
                path = self._outputs.claim(Path(f"aug_{iteration}_{number}.jpg"), PICTURE)
                write_image(path, draw_detections(image, boxes, with_scores=False))
