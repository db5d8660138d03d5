"""`init` on a folder that has its project already."""

import json
import shutil
import time
import warnings
from pathlib import Path

import pytest

from darknet_py import DarknetError, DarknetWarning
from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.projects.init.architectures import load_architecture
from darknet_py.projects.init.options import InitOptions
from darknet_py.projects.init.project import init_project
from darknet_py.projects.init.record import RECORD_NAME
from darknet_py.projects.recipes.guide import for_dataset
from darknet_py.projects.unlisted import warn_of_unlisted_images
from tests.projects.datasets import BOX, Dataset
from tests.support import edit


@pytest.fixture
def f():
    return Dataset()


def splits(f):
    return f.listed("train"), f.listed("valid")


def unlisted(path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DarknetWarning)
        warn_of_unlisted_images(load_data_file(path))
    return "".join(str(one.message) for one in caught)


def make_as_version_0_2_0(f):
    """VOC XML, converted without subtracting a pixel, and no record."""
    names = [f"JPEGImages/{stem}.jpg" for stem in f.voc(10)]
    for name in names:
        f.text(name.replace(".jpg", ".txt"), "0 0.273438 0.364583 0.390625 0.520833\n")
    time.sleep(0.02)  # a file's time stamp is coarse
    f.lines("set_train.txt", names[:8])
    f.lines("set_valid.txt", names[8:])
    f.text("set.names", "ball\n")
    f.text(
        "yolov4-tiny-set.cfg",
        for_dataset(load_architecture("yolov4-tiny").template, 1, 8, ()).text(),
    )
    keys = "classes = 1", "train = set_train.txt", "valid = set_valid.txt", "names = set.names"
    f.lines("set.data", [*keys, "backup = backup", "results = results"])


def make_now(f):
    f.voc(10)
    f.init()


@pytest.mark.parametrize("make", [make_now, make_as_version_0_2_0])
def test_new_images_and_classes_are_added_and_every_edit_stays(f, make):
    make(f)
    (removed, moved, *train), valid = (f.read(f"set_{x}.txt").split() for x in ("train", "valid"))
    f.lines("set_train.txt", train)
    f.lines("set_valid.txt", [*valid, moved])
    f.text(edited := train[0].replace(".jpg", ".txt"), BOX)
    f.text("set.data", f.read("set.data") + "saveweights = 7\n")
    edit(f.root / "yolov4-tiny-set.cfg", "[net]", "[net]\n# mine\nblur=1")
    f.voc(range(10, 25), label="apple")
    f.root = f.root.rename("renamed")

    for _ in range(2):
        ledger = f.init()
        assert ledger == {"train": (19, 19), "valid": (5, 5), "removed": (1, 1)}
        assert {*train} <= f.listed("train") and {*valid, moved} <= f.listed("valid")
        assert (f.names, f.read(edited)) == (["ball", "apple"], BOX)
        assert "classes = 2" in f.read("set.data") and "saveweights = 7" in f.read("set.data")
        plan = load_plan(f.project.cfg)
        assert (plan.classes, plan.net.blur, "# mine" in plan.lines) == (2, 1, True)
        assert len(plan.heads[0].class_weights()) == 2
    assert unlisted(f.project.data) == ""
    f.init(unlisted="add")
    assert removed in f.listed("train") | f.listed("valid")


@pytest.mark.parametrize("make", [make_now, make_as_version_0_2_0])
def test_a_renamed_class_keeps_its_name_and_a_changed_annotation_is_converted(f, make):
    make(f)
    f.text("set.names", "football\n")
    f.init()
    edit(f.root / "Annotations/f0.xml", "<xmax>30", "<xmax>40")
    f.init()
    assert (f.names, f.warnings) == (["football"], "")
    assert f.corners("JPEGImages/f0.jpg") == [(0, 4, 4, 39, 29)]


def test_without_a_record_a_label_older_than_its_annotation_is_replaced_but_saved(f):
    make_as_version_0_2_0(f)
    old = f.read("JPEGImages/f0.txt")
    edit(f.root / "Annotations/f0.xml", "<xmax>30", "<xmax>40")
    f.init()
    assert f.corners("JPEGImages/f0.jpg") == [(0, 4, 4, 39, 29)]
    assert f.read("JPEGImages/f0.txt.old") == f.read("JPEGImages/f1.txt") == old


def test_without_a_record_roboflows_doubled_class_keeps_its_numbers(f):
    make_as_version_0_2_0(f)
    f.text("set.names", "ball 0\nball 1\n")
    for _ in range(2):
        f.init(overwrite=True)
        assert (f.names, f.corners("JPEGImages/f0.jpg")[0][0]) == (["ball 0", "ball 1"], 1)


def test_a_label_and_its_annotation_that_have_both_changed(f):
    make_now(f)
    edit(f.root / "Annotations/f0.xml", "<xmax>30", "<xmax>40")
    f.text("JPEGImages/f0.txt", BOX)
    f.init()
    assert f.read("JPEGImages/f0.txt") == BOX
    assert "f0.txt: it differs from its annotation and is kept" in f.warnings
    f.init(overwrite=True)
    assert f.corners("JPEGImages/f0.jpg") == [(0, 4, 4, 39, 29)]


def test_a_cfg_without_edits_follows_the_dataset_and_keeps_earlier_flags(f):
    f.voc(5)
    f.init(recipe="darknet", overrides=["net.width=320"])
    for number, label in enumerate("abc", 5):
        f.voc([number], label=label)
    f.init()
    net = load_plan(f.project.cfg).net
    assert (net.width, net.max_batches) == (320, 8000)


def test_a_split_outlasts_a_new_seed_a_new_name_an_absence_and_deleted_lists(f):
    f.images("img/{}.jpg", 20)
    f.init()
    before = splits(f)
    for split in ("train", "valid"):
        (f.root / f"set_{split}.txt").unlink()
    f.init(seed=1)
    assert splits(f) == before
    (f.root / "img").rename("away")
    f.images("more/{}.jpg", 5)
    f.init()
    Path("away").rename(f.root / "back")
    f.init(seed=2)
    for earlier, now in zip(before, splits(f), strict=True):
        assert {name.replace("img", "back") for name in earlier} <= now


def test_a_new_copy_joins_its_original_and_a_new_test_list_is_obeyed(f):
    f.images("img/{}.jpg", 10)
    f.init()
    train, valid = map(sorted, splits(f))
    for name in train + valid:
        shutil.copy(f.root / name, f.root / name.replace(".jpg", "b.jpg"))
        f.text(name.replace(".jpg", "b.txt"), BOX)
    f.lines("test.txt", train[:1])
    for _ in range(2):
        ledger = f.init()
        assert ledger == {"train": (14, 14), "valid": (4, 4), "test": (1, 1), "copy": (1, 1)}
        assert {name.replace("b.", ".") for name in f.listed("valid")} == set(valid)


def test_the_projects_own_test_list_can_be_edited_both_ways(f):
    f.exported("train: train/images\nval: valid/images\nnames: [ball]")
    f.init()
    first, *others = f.read("set_test.txt").split()
    f.lines("set_test.txt", [*others, "train/images/train0.jpg"])
    f.text("set_train.txt", f.read("set_train.txt") + first)
    for _ in range(3):
        assert f.init() == {"train": (10, 10), "valid": (5, 5), "test": (3, 3)}
        assert first in f.listed("train") and "train/images/train0.jpg" not in f.listed("train")


def test_a_renamed_valid_image_that_the_datasets_list_no_longer_names_does_not_train(f):
    names = f.images("img/{}.jpg", 5)
    f.lines("train.txt", names[1:])
    f.lines("valid.txt", names[:2])
    f.init()
    for suffix in ("jpg", "txt"):
        (f.root / f"img/0.{suffix}").rename(f.root / f"img/zero.{suffix}")
    f.init()
    assert f.listed("valid") == {"img/1.jpg", "img/zero.jpg"}


def test_images_labelled_after_the_datasets_own_lists_are_added(f):
    names = f.images("img/{}.jpg", 10)
    f.lines("train.txt", names[:5])
    f.lines("valid.txt", names[5:7])
    f.init()
    f.images("img/new{}.jpg", 4)
    for _ in range(2):
        assert f.init() == {"train": (9, 9), "valid": (2, 2), "unlisted": (3, 3)}
    assert "in no list: 3" in unlisted(f.project.data)
    f.init(unlisted="skip")
    assert f.warnings == unlisted(f.project.data) == ""


def test_files_of_the_users_that_have_our_names_are_left_alone(f):
    f.images("img/{}.jpg", 5)
    for name in ("yolov4-tiny-set.cfg", "set.data"):
        f.text(name, "# mine")
    before = f.contents()
    f.init()
    assert before.items() <= f.contents().items()
    assert f.project.data.name == "set_2.data"


def test_labelled_images_in_no_list_are_noticed(f):
    f.exported("train: train/images\nval: valid/images\nnames: [ball]")
    f.init()
    assert unlisted(f.project.data) == ""
    f.images("later/{}.jpg", 3)
    assert f"in no list: 3, such as {f.root / 'later/0.jpg'}" in unlisted(f.project.data)


def test_they_are_noticed_in_a_project_made_by_hand(f):
    names = f.images("img/{}.jpg", 9)
    f.images("img/bare{}.jpg", 1, None)
    for split, own in (("train", names[:3]), ("valid", names[3:5]), ("test", names[5:7])):
        f.lines(f"{split}.txt", own)
    f.text("obj.data", "train=train.txt\nvalid=valid.txt")
    assert "in no list: 2," in unlisted(f.root / "obj.data")


def test_a_record_of_a_later_version_or_a_damaged_one_is_refused(f):
    make_now(f)
    record = json.loads(f.read(RECORD_NAME))
    for change, message in (({"version": 4}, "newer darknet-py"), ({"stem": "../x"}, "delete it")):
        f.text(RECORD_NAME, json.dumps(record | change))
        with pytest.raises(DarknetError, match=message):
            f.init()


def test_lines_that_are_repeated_to_show_an_image_more_often_stay(f):
    f.images("img/{}.jpg", 5)
    f.init()
    lines = f.read("set_train.txt").splitlines()
    f.lines("set_train.txt", edited := [*lines, lines[0], lines[0]])
    f.images("img/{}.jpg", [5])
    init_project(f.root, InitOptions(), Fingerprints())
    assert f.read("set_train.txt").splitlines() == [*edited, "img/5.jpg"]
