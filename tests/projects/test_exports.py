"""Habits of labelling tools that could give wrong labels without a word."""

import json

import pytest

from darknet_py import DarknetError
from darknet_py.data.dataset import load_dataset
from tests.projects.datasets import BOX, Dataset
from tests.projects.test_formats import region
from tests.support import edit

PLACE = {"x": 25, "y": 25, "width": 25, "height": 50}


@pytest.fixture
def f():
    return Dataset()


@pytest.mark.parametrize(
    ("keys", "second"),
    [
        (("left", "right"), {}),
        (("image", "right"), {"to_name": "right"}),
        (("image", "right"), {"item_index": 1}),
    ],
)
def test_a_label_studio_task_with_two_images_is_refused(f, keys, second):
    box = region("rectanglelabels", **PLACE, rectanglelabels=["a"])
    data = dict(zip(keys, f.images("{}.jpg", 2, None), strict=True))
    f.text("a.json", json.dumps([{"data": data, "annotations": [{"result": [box, box | second]}]}]))
    with pytest.raises(DarknetError, match=r"a\.json: .* several images"):
        f.init()


def test_label_studios_short_form_repeats_a_rectangle_with_its_label(f):
    box = PLACE | {"original_width": 64, "original_height": 48}
    regions = {"bbox": [box], "label": [box | {"labels": ["a"]}]}
    f.text("a.json", json.dumps([{"ocr": x, **regions} for x in f.images("{}.jpg", 2, None)]))
    assert (f.init(), f.warnings) == ({"train": (1, 1), "valid": (1, 1)}, "")


def test_a_coco_file_may_name_its_images_by_their_addresses(f):
    f.images("my {}.jpg", 2, None)
    f.coco("a.json", [f"/data/local-files/?d=set/my%20{n}.jpg" for n in range(2)])
    assert f.init() == {"train": (1, 1), "valid": (1, 1)}


@pytest.mark.parametrize(
    ("key", "good", "fate", "words"),
    [
        ("bbox", [5, 5, 9, 9], "faulty", "3.jpg, its bbox is null"),
        ("category_id", 1, "no_class", "1 box without a class"),
    ],
)
def test_a_null_spoils_only_its_own_coco_box(f, key, good, fate, words):
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "unused"}]
    names = f.images("{}.jpg", 6, None)
    f.coco("a.json", names, categories, **{key: lambda n: None if n == 3 else good})
    assert f.init()[fate] == (0, 1)
    assert words in f.warnings


def test_a_makesense_shape_without_a_label_has_no_category_id(f):
    f.coco("a.json", f.images("{}.jpg", 3, None))
    edit(f.root / "a.json", '"image_id": 0, "category_id": 1', '"image_id": 0')
    assert f.init()["no_class"] == (0, 1)


def test_an_older_export_beside_a_newer_one_is_named(f):
    names = f.images("{}.jpg", 2, None)
    f.coco("june.json", names), f.coco("may.json", names, bbox=lambda _: [1, 1, 9, 9])
    with pytest.raises(DarknetError, match=r"may\.json: .*june\.json.* out of date"):
        f.init()


@pytest.mark.parametrize("track", [1, 7])
def test_a_trackers_rows_are_not_triangles(f, track):
    f.images("{}.jpg", 5, f"0 0.5 0.5 0.2 0.2 0.9 {track}")
    with pytest.raises(DarknetError, match="a tracker's confidence and id"):
        f.init()
    f.images("{}.jpg", 5, "0 0.25 0.5 0.5 0.25 0.75 1\n0 0.25 0.5 0.5 0.25 0.75 0.75")
    f.init()
    assert f.corners("0.jpg") == [(0, 16, 12, 48, 48), (0, 16, 12, 48, 36)]


def test_a_table_counts_though_its_first_images_are_missing(f):
    names = f.images("img/{}.jpg", 5)
    f.lines("val_labels.csv", [*(f"gone{n}.jpg,ball" for n in range(30)), *names[:3]])
    assert f.init() == {"train": (2, 2), "valid": (3, 3), "missing": (30, 0)}


def test_a_folder_without_labels_counts_as_empty_only_if_its_name_says_so(f):
    f.voc(5)
    f.images("more/n{}.jpg", 5, None), f.images("masks/f{}.png", 2, None)
    assert f.init(unlabelled="empty")["unlabelled"] == (7, 0)
    assert "call the folder negatives" in f.warnings
    (f.root / "more").rename(f.root / "negatives")
    for _ in range(2):
        ledger = f.init()
        assert (ledger["train"][0], ledger["unlabelled"], f.warnings) == (8, (2, 0), "")


def test_negatives_need_no_label_files(darknet):
    f = Dataset("empty_shelves")
    f.voc(5), f.images("negatives/n{}.jpg", 5, None)
    f.init(unlabelled="empty")
    check = f"check {f.project.data} {f.project.cfg} -quick"
    assert "counts as empty" not in darknet(check).out
    assert len(load_dataset(f.root / "empty_shelves_train.txt", 1)) == 8  # a warning would raise
    # A folder with boxes is not one of negatives, whatever it is called.
    f.text(min(x for x in f.listed("train") if "neg" in x).replace(".jpg", ".txt"), BOX)
    assert "counts as empty" in darknet(check).out


def test_names_that_differ_only_in_their_spelling_get_a_warning(f):
    for number, label in enumerate(["Red ball", "red_ball", "A", "a"]):
        f.voc([number], label=label)
    f.init()
    assert f.warnings.count("two classes") == 1
    assert "'Red ball' and 'red_ball'" in f.warnings
