"""What holds for any dataset, whatever its format and whatever is done to its folder."""

import hashlib
import shutil

import numpy as np
import pytest

from darknet_py.boxes.geometry import to_corners
from darknet_py.data.labels import read_labels
from darknet_py.data.lists import find_label
from darknet_py.evaluate.coco_annotations import read_truths
from tests.projects import exports
from tests.projects.datasets import Dataset, voc_xml

IN_PIXELS = [exports.coco, exports.voc, exports.cvat, exports.labelme]
OTHERS = [
    exports.darknet, exports.label_studio, exports.label_studio_coco, exports.label_studio_yolo,
]  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("export", "exif"),
    [*((x, None) for x in IN_PIXELS + OTHERS), *((x, "stored") for x in IN_PIXELS)],
)
def test_every_tool_gives_the_same_boxes(export, exif, seed):
    f, rng = Dataset(), np.random.default_rng(seed)
    photos = exports.random_photos(rng)
    paths = [f.root / f"images/{photo.stem}.jpg" for photo in photos]
    for path, photo in zip(paths, photos, strict=True):
        exports.save(path, photo, rng)
    seen = map(exports.seen_without_exif, photos) if exif else photos
    export(f, [exports.with_habits(photo, rng) for photo in seen])

    assert (f.init(exif=exif).keys(), f.warnings) == ({"train", "valid"}, "")
    assert f.names == exports.NAMES
    for path, photo in zip(paths, photos, strict=True):
        truths = read_labels(find_label(path), 3).truths
        found = np.hstack([truths[:, 4:], to_corners(truths[:, :4]) * (photo.size * 2)])
        assert found == pytest.approx(np.array(photo.boxes), abs=1e-3)
    if (file := f.root / "result.json").exists():
        scored = read_truths(file, list(map(str, paths)), exports.NAMES, exif)
        for truths, photo in zip(scored, photos, strict=True):
            assert [(c, x, y, x + w, y + h) for c, (x, y, w, h), *_ in truths] == photo.boxes


class Wanderer:
    """Does to a folder what its owner might. Each image has a box of its own."""

    def __init__(self, seed, suffix):
        self.f, self.rng, self.suffix = Dataset(seed=seed), np.random.default_rng(seed), suffix
        self.folder, self.made, self.widths = "img", 0, {}
        self.f.text("classes.txt", "ball")

    def pairs(self):
        images = sorted((self.f.root / self.folder).glob("*.jpg"))
        return [(x, x.with_suffix(self.suffix)) for x in self.rng.permutation(images)]

    def fresh(self):
        self.made += 1
        return self.made

    def add(self, count=3):
        for _ in range(count):
            [name] = self.f.images(f"{self.folder}/{{}}.jpg", [width := self.fresh()], None)
            box = f"0 0.5 0.5 {width / 64} 0.5"
            text = voc_xml(("ball", (1, 1, 1 + width, 9))) if self.suffix == ".xml" else box
            self.f.text(name.replace(".jpg", self.suffix), text)
            self.widths[digest(self.f.root / name)] = width

    def copy(self):
        stem = str(self.fresh())
        for path in self.pairs()[0]:
            shutil.copy(path, path.with_stem(stem))

    def rename_folder(self):
        old, self.folder = self.folder, f"img{self.fresh()}"
        (self.f.root / old).rename(self.f.root / self.folder)

    def swap_names(self):
        """As renumbering does, it gives each name to another image."""
        pairs = self.pairs()
        contents = [[path.read_bytes() for path in pair] for pair in pairs]
        for pair, other in zip(pairs, contents[1:] + contents[:1], strict=True):
            for path, data in zip(pair, other, strict=True):
                path.write_bytes(data)

    def put_away(self):
        stem = f"away{self.fresh()}"
        for path in self.pairs()[0]:
            path.rename(stem + path.suffix)

    def bring_back(self):
        for path in list(self.f.root.parent.glob("away*")):
            path.rename(self.f.root / self.folder / path.name)


def digest(path):
    return hashlib.sha1(path.read_bytes()).digest()


@pytest.mark.parametrize("suffix", [".txt", ".xml"])
@pytest.mark.parametrize("seed", range(4))
def test_no_image_ever_crosses_the_split(seed, suffix):
    owner, split_of = Wanderer(seed, suffix), {}
    owner.add(15)
    steps = ["add", "copy", "rename_folder", "swap_names", "put_away", "bring_back"]
    for _ in range(8):
        f = owner.f
        f.init(decodes=bool(owner.rng.integers(2)), seed=int(owner.rng.integers(9)))
        listed = {name: split for split in ("train", "valid") for name in f.listed(split)}
        assert len(listed) == len(owner.pairs())
        for name, split in listed.items():
            assert split_of.setdefault(known := digest(f.root / name), split) == split
            [(_, left, _, right, _)] = f.corners(name)
            assert right - left == pytest.approx(owner.widths[known], abs=0.02)
        for step in owner.rng.choice(steps, 2):
            getattr(owner, step)()
