"""Draws a dataset of circles, squares and triangles in FOLDER, with a small YOLOv4 to learn it."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from darknet_py.boxes.geometry import Floats, from_corners, pairwise_iou
from darknet_py.errors import DarknetError
from darknet_py.media.images import Pixels, as_pixels, write_image
from darknet_py.projects.layout import write_labels, write_unless_edited
from darknet_py.zoo import paper
from darknet_py.zoo.yolov4 import HEAD, yolov4

_CORNERS = {"circle": 48, "square": 4, "triangle": 3}
_SIDE = 256


_NET = {
    "batch": 8, "width": 64, "height": 64, "channels": 3, "learning_rate": 0.005,
    "momentum": 0.9, "decay": 0.0005, "burn_in": 50, "max_batches": 900, "policy": "sgdr",
    "saturation": 1.5, "exposure": 1.5, "hue": 0.1, "mosaic": 1, "mosaic_bound": 1,
}  # fmt: skip
_HEAD = {"jitter": 0.1, "iou_normalizer": 0.3}
# Narrow and shallow enough to train on a laptop.
_SMALL: dict[str, Any] = {
    "classes": len(_CORNERS),
    "anchors": [side for side in (12, 16, 20, 24, 28, 34, 42, 52, 64) for _ in "wh"],
    "stem": 8,
    "depths": (1, 1, 1, 1, 1),
    "neck_depth": 1,
}


def small_yolov4() -> str:
    title = "A small YOLOv4 for the shapes dataset."
    return yolov4(title, _NET, head={**HEAD, **_HEAD}, random_shapes=False, **_SMALL).text()


def small_yolov4_paper() -> str:
    title = "A small YOLOv4 for the shapes dataset, with all that its paper lists."
    net = {**_NET, **paper.FREEBIES, "batch": 16, "subdivisions": 2, "max_batches": 1500}
    head = {**paper.HEAD, **_HEAD, "random": 1.2}
    return paper.yolov4_paper(title, net, head=head, **_SMALL).text()


def draw_scene(rng: np.random.Generator) -> tuple[Pixels, list[tuple[int, Floats]]]:
    """Bright shapes that do not touch, on a dark blotchy ground, and their classes and boxes."""
    blotches = rng.integers(0, 110, (4, 4, 3), np.uint8)
    image = as_pixels(cv2.resize(blotches, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC))
    boxes: list[tuple[int, Floats]] = []
    for _ in range(6):
        class_id = int(rng.integers(len(_CORNERS)))
        outline = _outline(list(_CORNERS.values())[class_id], rng)
        box = from_corners(np.concatenate([outline.min(axis=0), outline.max(axis=0)]))
        if not any(pairwise_iou(box[None], other[None]).any() for _, other in boxes):
            colour = rng.integers(120, 256, 3).tolist()
            cv2.fillPoly(image, [np.rint(outline * _SIDE).astype(np.int32)], colour, cv2.LINE_AA)
            boxes.append((class_id, box))
    return image, boxes


def write_project(folder: Path, train_images: int = 600, valid_images: int = 100) -> None:
    rng = np.random.default_rng(0)
    for split, count in (("train", train_images), ("valid", valid_images)):
        entries = [f"{split}/{number:04}.jpg" for number in range(count)]
        for entry in entries:
            image, boxes = draw_scene(rng)
            write_labels(folder / entry, [(class_id, box.tolist()) for class_id, box in boxes])
            write_image(folder / entry, image)
        write_unless_edited(folder / f"{split}.txt", entries)
    write_unless_edited(folder / "shapes.names", _CORNERS)
    write_unless_edited(folder / "shapes.cfg", small_yolov4().splitlines())
    write_unless_edited(folder / "shapes-paper.cfg", small_yolov4_paper().splitlines())
    keys = {"classes": len(_CORNERS), "train": "train.txt", "valid": "valid.txt"}
    keys |= {"names": "shapes.names", "backup": (folder / "backup").as_posix()}
    write_unless_edited(folder / "shapes.data", (f"{key} = {value}" for key, value in keys.items()))


def _outline(corners: int, rng: np.random.Generator) -> Floats:
    """A regular polygon standing on a side, slightly tilted, in fractions of the image."""
    radius = rng.uniform(0.12, 0.24)
    angles = math.pi / 2 + (2 * np.arange(corners) + 1) * math.pi / corners + rng.uniform(-0.2, 0.2)
    points = radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (points + rng.uniform(radius, 1 - radius, 2)).astype(np.float32)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    try:
        write_project(parser.parse_args().folder)
    except DarknetError as problem:
        sys.exit(f"error: {problem}")
