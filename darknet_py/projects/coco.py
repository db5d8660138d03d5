"""Gives COCO 2017 the Darknet labels and lists that cfg/coco.data expects.

FOLDER holds train2017/, val2017/ and annotations/, as COCO's archives unpack.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

from darknet_py.errors import DarknetError, Place
from darknet_py.files import explained
from darknet_py.projects.layout import write_labels, write_lines

_SPLITS = ("val2017", "train2017")


def lay_out_split(folder: Path, split: str) -> None:
    source = folder / "annotations" / f"instances_{split}.json"
    try:
        with explained("read it", source):
            coco = json.loads(source.read_bytes())
    except json.JSONDecodeError as error:
        raise DarknetError(f"{error.msg}; is it cut short?", Place(source, error.lineno)) from None

    # COCO's 80 ids run to 90 with gaps.
    ids = sorted(category["id"] for category in coco["categories"])
    class_of = {category: number for number, category in enumerate(ids)}
    annotations = defaultdict(list)
    for annotation in coco["annotations"]:
        if not annotation.get("iscrowd"):
            annotations[annotation["image_id"]].append(annotation)

    entries = []
    for image in coco["images"]:
        entries.append(f"{split}/{Path(image['file_name']).name}")
        width, height = image["width"], image["height"]
        boxes = []
        for annotation in annotations[image["id"]]:
            left, top, w, h = annotation["bbox"]
            box = (left + w / 2) / width, (top + h / 2) / height, w / width, h / height
            boxes.append((class_of[annotation["category_id"]], box))
        write_labels(folder / entries[-1], boxes)
    write_lines(folder / f"{split}.txt", sorted(entries))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    root = parser.parse_args().folder
    try:
        for name in _SPLITS:
            lay_out_split(root, name)
    except DarknetError as problem:
        sys.exit(f"error: {problem}")
