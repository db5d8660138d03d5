"""Small datasets laid out as labelling tools and people leave them, and what `init` makes of each.

A case returns what is expected: `train`, `valid` and `total` count images; `boxes` counts boxes
over both lists; `says` is a word of a warning; `error` is in the message of a refusal; `holds` is
any further test.
"""

import json
import re
import shutil
from inspect import isfunction
from pathlib import Path

import pytest

from darknet_py import DarknetError
from tests.projects.datasets import BOX, POLYGON, Dataset


def grown(f):
    """More images were labelled after the first `init`. None of the earlier ones changes splits."""
    f.text("obj.names", "ball\n")
    f.images("img/{}.jpg", 10)
    f.init()
    train, valid = f.listed("train"), f.listed("valid")
    f.images("img/{}.jpg", range(10, 50))
    return {"total": 50, "holds": lambda: train <= f.listed("train") and valid <= f.listed("valid")}


def stale_list(f):
    f.text("obj.names", "ball\n")
    f.lines("train.txt", f.images("img/{}.jpg", 47)[:10])
    return {"says": "37"}


def two_orders_of_names(f):
    for folder, names in (("day", "cat\ndog\n"), ("night", "dog\ncat\n")):
        f.images(f"{folder}/{folder}{{}}.jpg", 5)
        f.text(f"{folder}/classes.txt", names)
    return {"error": "classes.txt"}


def split_in_folder_names(f):
    f.text("obj.names", "ball\n")
    f.images("train_images/a{}.jpg", 10)
    f.images("val_images/b{}.jpg", 5)
    f.images("test_images/c{}.jpg", 3)
    return {"train": 10, "valid": 5}


def copies(f):
    f.text("obj.names", "ball\n")
    for name in f.images("img/{}.jpg", 20):
        for suffix in (".jpg", ".txt"):
            shutil.copy(
                f.root / name.replace(".jpg", suffix),
                f.root / name.replace(".jpg", f" copy{suffix}"),
            )
    return {
        "holds": lambda: (
            not {x.replace(" copy", "") for x in f.listed("train")}
            & {x.replace(" copy", "") for x in f.listed("valid")}
        )
    }


def other_image_kinds(f):
    f.text("obj.names", "ball\n")
    f.images("img/a{}.jpg", 4)
    f.images("img/b{}.jfif", 3)
    f.images("img/c{}.avif", 3)
    return {"total": 10}


def cvat_subsets(f):
    for subset, count in (("Train", 10), ("Validation", 5), ("Test", 3)):
        f.lines(
            f"{subset}.txt", f.images(f"obj_{subset}_data/{subset[:2]}{{}}.png", count), "data/"
        )
    f.text("obj.names", "ball\n")
    return {"train": 10, "valid": 5}


def cvat_ultralytics(f):
    f.lines("Train.txt", f.images("images/Train/frame_{}.png", 10), "data/")
    f.text("data.yaml", "names:\n  0: ball\npath: .\nTrain: Train.txt\n")
    return {"total": 10, "names": ["ball"]}


def cvat_voc(f):
    stems = f.voc(18)
    for subset, own in (("Train", stems[:10]), ("Validation", stems[10:15]), ("Test", stems[15:])):
        f.lines(f"ImageSets/Main/{subset}.txt", own)
    return {"train": 10, "valid": 5}


def cvat_masks(f):
    """CVAT marks every brushed shape as a crowd. In COCO itself about one box in a hundred is."""
    f.coco(
        "annotations/instances_default.json",
        f.images("images/{}.jpg", 10, None),
        iscrowd=lambda n: n % 2,
    )
    return {"error": "crowd"}


def cvat_xml(f):
    shapes = '<box label="ball" xtl="5.5" ytl="5" xbr="30" ybr="30"/>'
    shapes += '<polygon label="ball" points="40,5;60,10;50,40"/>'
    images = "".join(
        f'<image id="{n}" name="{n}.jpg" width="64" height="48">{shapes}</image>' for n in range(10)
    )
    meta = "<meta><task><labels><label><name>ball</name></label></labels></task></meta>"
    f.images("images/{}.jpg", 10, None)
    f.text("annotations.xml", f"<annotations><version>1.1</version>{meta}{images}</annotations>")
    return {"total": 10, "boxes": 20, "names": ["ball"]}


def labelme(f):
    shapes = [
        {"label": "ball", "shape_type": "rectangle", "points": [[5, 5], [30, 30]]},
        {"label": "ball", "shape_type": "polygon", "points": [[40, 5], [60, 10], [50, 40]]},
    ]
    for name in f.images("{}.jpg", 10, None):
        f.text(
            name.replace(".jpg", ".json"),
            json.dumps(
                {
                    "shapes": shapes,
                    "imagePath": name,
                    "imageData": None,
                    "imageWidth": 64,
                    "imageHeight": 48,
                }
            ),
        )
    return {"total": 10, "boxes": 20, "names": ["ball"]}


def roboflow_one_class(f):
    categories = [
        {"id": 0, "name": "ball", "supercategory": "none"},
        {"id": 1, "name": "ball", "supercategory": "ball"},
    ]
    for split, count in (("train", 10), ("valid", 5)):
        f.coco(
            f"{split}/_annotations.coco.json",
            [Path(x).name for x in f.images(f"{split}/{split}{{}}.jpg", count, None)],
            categories,
        )
    return {"train": 10, "valid": 5, "names": ["ball"]}


def cvat_coco_with_a_skeleton(f):
    """A joint may be named like a class. A label that is merely unused stays a class."""
    labels = [("ball", ""), ("pose", ""), ("ball", "pose"), ("knee", "pose"), ("bat", "")]
    categories = [{"id": n, "name": x, "supercategory": y} for n, (x, y) in enumerate(labels, 1)]
    f.coco("annotations/instances_default.json", f.images("images/{}.jpg", 10, None), categories)
    return {"boxes": 10, "names": ["ball", "bat"]}


def coco_with_an_unused_class_in_a_family(f):
    labels = [("ball", "toy"), ("bat", "toy"), ("toy", "")]
    categories = [{"id": n, "name": x, "supercategory": y} for n, (x, y) in enumerate(labels, 1)]
    f.coco("boxes.json", f.images("images/{}.jpg", 10, None), categories)
    return {"names": ["ball", "bat"]}


def polygons(f):
    f.exported("train: ../train/images\nval: ../valid/images\nnames: [ball]\n", BOX + POLYGON)
    return {"train": 10, "valid": 5, "boxes": 30}


def keypoints(f):
    f.exported(
        "train: train/images\nval: valid/images\nkpt_shape: [2, 3]\nnames: [ball]\n",
        "0 0.5 0.5 0.3 0.3 0.4 0.4 2 0.6 0.6 2\n",
    )
    return {"train": 10, "valid": 5, "boxes": 15}


def moved_yaml(f):
    f.exported("train: /content/x/train/images\nval: /content/x/valid/images\nnames: [ball]\n")
    return {"train": 10, "valid": 5}


def validation_key(f):
    f.exported("train: train/images\nvalidation: valid/images\nnames: [ball]\n")
    return {"train": 10, "valid": 5}


def coco_files_named_unlike(f):
    files = f.images("images/{}.jpg", 15, None)
    f.coco("instances_train.json", files[:10])
    f.coco("val.json", files[10:])
    return {"train": 10, "valid": 5}


def coco_numbers_as_text(f):
    f.coco("boxes.json", f.images("{}.jpg", 10, None), [{"id": "1", "name": "ball"}], str)
    return {"total": 10, "boxes": 10}


def coco_namesake_of_a_missing_image(f):
    f.images("thumbs/10.jpg", 1, None)
    f.coco("boxes.json", [*f.images("camera/{}.jpg", 10, None), "camera/10.jpg"])
    return {"total": 10, "holds": lambda: not (f.root / "thumbs/10.txt").exists()}


def voc_lists(f):
    files = [f"{stem}.jpg" for stem in f.voc(18)]
    for split, own in (("train", files[:10]), ("valid", files[10:15]), ("test", files[15:])):
        f.lines(f"ImageSets/Main/{split}.txt", own)
    return {"train": 10, "valid": 5}


def voc_difficult_unspecified(f):
    f.voc(10, "Unspecified")
    return {"total": 10, "boxes": 10}


# Every function above is a case, so that none can be forgotten.
CASES = [x for x in list(globals().values()) if isfunction(x) and x.__module__ == __name__]
EXPECTATIONS = {"train", "valid", "total", "boxes", "names", "says", "holds"}


@pytest.mark.parametrize("want", [{}, {"totl": 10}, {"error": "crowd", "total": 10}, {"total": 9}])
def test_a_mistyped_expectation_fails(want):
    with pytest.raises(AssertionError):
        test_a_folder_as_people_leave_it(lambda f: voc_difficult_unspecified(f) and want)


@pytest.mark.parametrize("case", CASES)
def test_a_folder_as_people_leave_it(case):
    want = case(f := Dataset())
    assert want.keys() == {"error"} or set() < want.keys() <= EXPECTATIONS
    if "error" in want:
        before = f.contents()
        with pytest.raises(DarknetError, match=want["error"]):
            f.init()
        assert f.contents() == before
        return
    ledger = f.init()
    (train, train_boxes), (valid, valid_boxes) = ledger["train"], ledger["valid"]
    got = {
        "train": train,
        "valid": valid,
        "total": train + valid,
        "boxes": train_boxes + valid_boxes,
        "names": f.names,
    }
    assert got == {key: want.get(key, value) for key, value in got.items()}
    assert "says" not in want or re.search(rf"\b{want['says']}\b", f.warnings)
    assert want.get("holds", lambda: True)()

    on_disk = [x for x in f.contents() if x.suffix in (".jpg", ".png", ".jfif", ".avif")]
    assert sum(row[0] for key, row in ledger.items() if key != "missing") == len(on_disk)
    before = f.contents()
    assert f.init() == ledger
    assert f.contents() == before
