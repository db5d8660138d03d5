"""Builds small datasets as labelling tools leave them, and runs `init` on them."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from darknet_py import DarknetWarning
from darknet_py.cfg.data_file import load_data_file
from darknet_py.data.dataset import scan_labels
from darknet_py.data.labels import read_labels
from darknet_py.data.lists import find_label, read_image_list
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.datasets.reading import Choices
from darknet_py.projects.init.options import InitOptions
from darknet_py.projects.init.project import init_project

BOX, POLYGON = "0 0.5 0.5 0.3 0.3\n", "0 0.1 0.1 0.5 0.1 0.5 0.6 0.3 0.7 0.1 0.6\n"
SIZE = WIDTH, HEIGHT = 64, 48


def voc_xml(*objects, name="old.jpg"):
    """Each object is a name, its corners, and any more tags."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    text = "".join(
        f"<object><name>{label}</name>{box.format(*corners)}{''.join(more)}</object>"
        for label, corners, *more in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation><filename>{name}</filename>{size}{text}</annotation>"


class Dataset:
    """A folder. Every image is different noise, and has one box unless a test says otherwise."""

    def __init__(self, root="set", seed=0):
        self.root, self._noise = Path(root), np.random.default_rng(seed)

    def text(self, name, text):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def images(self, pattern, numbers, label=BOX):
        """A label goes to labels/ if the image is in images/, and else beside it."""
        names = [
            pattern.format(n) for n in (range(numbers) if isinstance(numbers, int) else numbers)
        ]
        for name in names:
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            pixels = self._noise.integers(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
            Image.fromarray(pixels).save(path)
            if label is not None:
                self.text(
                    re.sub(r"(^|/)images/", r"\1labels/", name).rpartition(".")[0] + ".txt", label
                )
        return names

    def lines(self, name, lines, prefix=""):
        self.text(name, "".join(f"{prefix}{line}\n" for line in lines))

    def coco(
        self, name, files, categories=({"id": 1, "name": "ball"},), number=lambda n: n, **each
    ):
        size = {"width": number(WIDTH), "height": number(HEIGHT)}
        images = [{"id": number(n), "file_name": file, **size} for n, file in enumerate(files)]
        boxes = [
            {
                "id": number(n), "image_id": number(n), "category_id": number(1),
                "bbox": [number(x) for x in (5, 5, 20, 20)], "iscrowd": number(0),
                **{key: value(n) for key, value in each.items()},
            }
            for n in range(len(files))
        ]  # fmt: skip
        content = {"categories": list(categories), "images": images, "annotations": boxes}
        self.text(name, json.dumps(content))

    def voc(self, numbers, difficult="0", label="ball"):
        stems = [Path(name).stem for name in self.images("JPEGImages/f{}.jpg", numbers, None)]
        for stem in stems:
            one = label, (5, 5, 30, 30), f"<difficult>{difficult}</difficult>"
            self.text(f"Annotations/{stem}.xml", voc_xml(one, name=f"{stem}.jpg"))
        return stems

    def exported(self, yaml, label=BOX):
        for split, count in (("train", 10), ("valid", 5), ("test", 3)):
            self.images(f"{split}/images/{split}{{}}.jpg", count, label)
        self.text("data.yaml", yaml)

    def init(self, file="", decodes=True, **options):
        """Returns the ledger as {outcome: (images, boxes)}, after checking it against the files."""
        choices = Choices(*(options.pop(flag, None) for flag in Choices._fields))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DarknetWarning)
            self.project = init_project(
                self.root / file, InitOptions(**options, choices=choices), Fingerprints(decodes)
            )
        self.warnings = "\n".join(str(one.message) for one in caught)
        ledger = {key.name.lower(): row[:2] for key, row in self.project.ledger.items()}
        self.names = load_data_file(self.project.data).names()
        for split in ("train", "valid"):
            source = load_data_file(self.project.data).existing(split)
            found = scan_labels(source, read_image_list(source), len(self.names)).dataset
            assert ledger[split] == (len(found), len(found.all_truths))
        return ledger

    def listed(self, split):
        path = load_data_file(self.project.data).existing(split)
        return set(path.read_text(encoding="utf-8").splitlines())

    def corners(self, image):
        """Its boxes in pixels: class, left, top, right, bottom."""
        truths = read_labels(find_label(self.root / image), 100).truths
        return [
            (
                int(c),
                *np.round(np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) * (SIZE * 2), 2),
            )
            for x, y, w, h, c in truths.tolist()
        ]

    def contents(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}
