"""Damaged, huge and hostile annotation files."""

import json
import random
import re
import warnings
from contextlib import suppress

import pytest

from darknet_py import DarknetError, DarknetWarning
from darknet_py.cfg.data_file import load_data_file
from darknet_py.datasets import finder
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.datasets.folder import Folder
from darknet_py.projects.init import project
from darknet_py.projects.init.options import InitOptions
from darknet_py.projects.init.record import RECORD_NAME, load_record
from tests.projects.datasets import BOX, POLYGON, Dataset, voc_xml
from tests.projects.test_formats import CVAT_SHAPES, cvat, region

ROUNDS = 60
IMAGES = [f"images/{n}.jpg" for n in range(3)]
_BOX = {"x": 5, "y": 5, "width": 9, "height": 9, "rotation": 3, "rectanglelabels": ["a"]}
_TASK = {"annotations": [{"result": [region("rectanglelabels", 1, **_BOX)]}]}
_SHAPE = {"label": "a", "shape_type": "circle", "points": [[9, 9], [5, 5]], "group_id": 1}
_COCO = {
    "categories": [{"id": 1, "name": "a", "supercategory": "b"}],
    "images": [{"id": n, "file_name": x, "width": 64, "height": 48} for n, x in enumerate(IMAGES)],
    "annotations": [{"image_id": 0, "category_id": 1, "bbox": [5, 5, 9, 9], "iscrowd": 0}],
}
SAMPLES = {
    "coco.json": json.dumps(_COCO),
    "studio.json": json.dumps([_TASK | {"data": {"image": x}} for x in IMAGES]),
    "images/0.json": json.dumps({"shapes": [_SHAPE], "imagePath": "0.jpg", "imageWidth": 64}),
    "images/0.xml": voc_xml(("a", (5, 5, 9, 9), "<difficult>0</difficult>")),
    "cvat.xml": cvat(
        "".join(f'<image name="{x}" width="64">{CVAT_SHAPES}</image>' for x in IMAGES)
    ),
    "data.yaml": "path: .\ntrain: [images]\nval: images\nnc: 1\nnames: {0: a}\nkpt_shape: [2, 2]",
    "labels/0.txt": BOX + POLYGON,
    "train.txt": "\n".join(IMAGES),
    "obj.data": "classes = 1\ntrain = train.txt\nbackup = backup",
}
JUNK = [
    "", "null", "[]", "{}", "[[]]", "[{}]", "true", "-1", "0", "1e999", "NaN", "1e-320", "9" * 400,
    '"x"', '""', '"\\ud800"', '"\\u0000"', "\0", "²", "../..", "/", "*a", "<a/>", "x" * 5000,
]  # fmt: skip


def damaged(text, rng):
    """With a value or a word replaced, or cut short."""
    if rng.random() < 0.05:
        return text[: rng.randrange(len(text))]
    values = r'"[^"]*"|\[[^][]*\]|\{[^{}]*\}'
    spans = [m.span() for pattern in (values, r"[\w.]+") for m in re.finditer(pattern, text)]
    start, end = rng.choice(spans)
    return text[:start] + rng.choice(JUNK) + text[end:]


@pytest.mark.parametrize("name", SAMPLES)
def test_any_damage_to_a_file_is_read_or_explained(name, monkeypatch):
    # The cfg and the writing do not depend on the file, and would take most of the time.
    model = project.load_architecture("yolov4-tiny")
    monkeypatch.setattr(project, "choose_architecture", lambda *_: model)
    monkeypatch.setattr(project.files, "write_project", lambda *_: ([], 0))
    f, rng, fingerprints, made = Dataset(), random.Random(0), Fingerprints(), 0
    f.images("images/{}.jpg", 3, None if name.endswith((".json", ".xml")) else BOX)
    if name.startswith("images"):
        f.text(name.replace("0", "1"), SAMPLES[name])
    for _ in range(ROUNDS):
        f.text(name, damaged(SAMPLES[name], rng))
        with suppress(DarknetError), warnings.catch_warnings():
            warnings.simplefilter("ignore", DarknetWarning)
            if name.endswith(".data"):
                data = load_data_file(f.root / name)
                data.count("classes", 1), data.folder("backup"), data.own_images, data.files
            project.init_project(f.root, InitOptions(), fingerprints)
            made += 1
    assert made > 0


def test_any_damage_to_the_record_is_read_or_explained():
    f, rng, refused = Dataset(), random.Random(0), 0
    f.voc(2)
    f.init()
    text = f.read(RECORD_NAME)
    for _ in range(200):
        f.text(RECORD_NAME, damaged(text, rng))
        try:
            load_record(f.root)
        except DarknetError:
            refused += 1
    assert 0 < refused < 200


ALIASES = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
ENTITIES = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", f"{ALIASES}train: images\nnames: *a11", "a class name is a list"),
        ("data.yaml", f"{ALIASES}train: *a11\nnames: [a]", "where a path is needed"),
        ("data.yaml", "train: images\nnames: " + "[" * 5000, "nested too deeply"),
        ("data.yaml", "train: images\nnc: 2000000", "limit of 100,000 classes"),
        ("data.yaml", "train: images\nnc: 1\n" + "#" * 2**20, "limit of 1 MB"),
        ("data.yaml", "train: gone\nnames: [a]", "data.yaml: gone is not found"),
        ("data.yaml", "train: x\nnames: [a", "data.yaml:2: this is not YAML"),
        ("a.json", '{"images": 1, "categories": 1, "annotations": ' + "[" * 10**6, "nested"),
        ("a.json", SAMPLES["coco.json"].replace("[5,", "\n[,"), "a.json:2: this is not JSON"),
        ("a.json", SAMPLES["coco.json"].replace("5, 5, 9, 9", "0.1, 0.1, 0.2, 0.2"), "fractions"),
        ("0.xml", "<annotation>\n<object>", "0.xml:2: this is not XML"),
        ("0.xml", ENTITIES, "entities"),
        ("0.xml", voc_xml(("a", ("5,5", 5, 9, 9))), "'5,5' stands where a number"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_named_with_its_cause(name, text, message):
    (f := Dataset()).images("images/{}.jpg", 3, None)
    f.text(name, text)
    with pytest.raises(DarknetError, match=message):
        f.init()


def test_a_huge_json_file_is_passed_over_or_refused_without_being_loaded():
    (f := Dataset()).voc(3)
    for start, message in ((b'{"log": [', None), (SAMPLES["coco.json"].encode(), "1,024 MB")):
        with (f.root / "huge.json").open("wb") as file:
            file.write(start)
            file.truncate(2**30 + 1)
        if message:
            with pytest.raises(DarknetError, match=message):
                f.init()
        else:
            assert f.init()["train"] == (2, 2)


def test_a_class_count_without_names_is_kept():
    (f := Dataset()).images("images/{}.jpg", 3)
    f.text("data.yaml", "train: images\nnc: 20000")
    f.init()
    assert len(f.names) == 20000


def test_the_work_for_namesakes_grows_with_their_number(monkeypatch):
    def steps(clips):
        f = Dataset(f"set{clips}")
        names = [f"clip{n}/0001.jpg" for n in range(clips)]
        for name in names:
            f.text(name, "")
        calls, key = [], finder._key
        with monkeypatch.context() as patch:
            patch.setattr(finder, "_key", lambda name: calls.append(name) or key(name))
            found = Folder(f.root).finder.find(names, [f.root / "a.json"] * clips)
        assert found == [f.root / name for name in names]
        return len(calls)

    assert steps(200) <= 10 * steps(20)
