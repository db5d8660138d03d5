import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError, DarknetWarning, Detections
from darknet_py.evaluate.coco import coco_scorer
from darknet_py.evaluate.coco_annotations import CocoTruth, read_truths
from darknet_py.files.documents import MAX_JSON_BYTES
from tests.fuzzing import damaged

PATH, IMAGES, NAMES = Path("a.json"), ["x/a.jpg", "x/b.jpg"], ["cat", "dog"]
TRUTHS = [[CocoTruth(1, [1, 2, 30, 40.5], 900)], [CocoTruth(0, [5, 6, 7, 8], 56, True)]]


@pytest.fixture
def coco():
    return {
        "images": [{"id": 12, "file_name": "b.jpg"}, {"id": 7, "file_name": "C:\\set\\a.jpg"}],
        "categories": [{"id": 10, "name": "dog"}, {"id": 2, "name": "cat"}],
        "annotations": [
            {"image_id": 7, "category_id": 10, "bbox": [1, 2, 30, 40.5], "area": 900, "iscrowd": 0},
            {"image_id": 12, "category_id": 2, "bbox": [5, 6, 7, 8], "iscrowd": 1},
        ],
    }


def read(content, names=NAMES, images=IMAGES):
    PATH.write_text(json.dumps(content))
    return read_truths(PATH, images, names)


@pytest.mark.parametrize("part", ["images", "categories", "annotations"])
@pytest.mark.parametrize("spell", [str, float, "{:.1f}".format, "{:05}".format, " {} ".format])
def test_numbers_may_be_spelt_in_any_way_in_any_part(coco, part, spell):
    for entry in coco[part]:
        for key in entry.keys() - {"name", "file_name"}:
            entry[key] = [*map(spell, entry[key])] if key == "bbox" else spell(entry[key])
    assert read(coco) == TRUTHS
    assert read(coco, ["kitten", "dog"]) == TRUTHS  # then 2 comes before 10


def test_other_spellings_of_an_annotation(coco):
    coco["annotations"][0].update(bbox="[1, 2, 30, 40.5]", iscrowd="false")
    coco["annotations"][1].update(bbox="5 6 7 8", area=None, iscrowd=True)
    assert read(coco) == TRUTHS


@pytest.mark.parametrize("ids", [("img-a", "img-b"), ("01", "1")])
def test_ids_may_be_any_text(coco, ids):
    for image, annotation, id_ in zip(coco["images"][::-1], coco["annotations"], ids, strict=True):
        image["id"] = annotation["image_id"] = id_
    assert read(coco) == TRUTHS


def test_namesakes_go_by_their_folders(coco):
    coco["images"][0]["file_name"], coco["images"][1]["file_name"] = "./y/a.jpg", "x\\a.jpg"
    assert read(coco, images=["x/a.jpg", "y/a.jpg"]) == TRUTHS
    with pytest.raises(DarknetError, match="two of its entries could be"):
        read(coco, images=["z/a.jpg"])


def test_namesakes_go_by_their_suffixes_too(coco):
    coco["images"][0]["file_name"] = "a.png"
    assert read(coco, images=["x/a.jpg"]) == TRUTHS[:1]


def test_what_is_left_out_is_counted(coco):
    coco["categories"].append({"id": 3, "name": "bird"})
    first = coco["annotations"][0]
    coco["annotations"] += [
        {**first, "image_id": 8},
        *({**first, "category_id": n} for n in (3, 4)),
    ]
    with pytest.warns(DarknetWarning, match="1 whose image_id .* 1 whose category is .* 1 whose"):
        assert read(coco) == TRUTHS


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("images", {"id": 7}, "2 images have the id '7'"),
        ("images", {"file_name": 12}, "none of its images is x/b.jpg"),
        ("annotations", {"bbox": "1234"}, "four numbers.*1234"),
        ("annotations", {"bbox": ["1,5", 2, 3, 4]}, "'1,5' stands where a number"),
        ("annotations", {"bbox": [1, 2, 3, "nan"]}, "1 of 2 boxes are faulty"),
        ("categories", {"id": 11}, "category_id '10', which no category has"),
    ],
)
def test_what_is_unclear_is_refused(coco, part, change, message):
    coco[part][0].update(change)
    with pytest.raises(DarknetError, match=f"a.json: .*{message}"):
        read(coco)


def test_names_that_contradict_the_order_of_the_ids_are_refused(coco):
    with pytest.raises(DarknetError, match="no one category named 'hound'"):
        read(coco, ["hound", "cat"])


def test_a_file_past_the_limit_is_refused_unread():
    with PATH.open("wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    with pytest.raises(DarknetError, match="over the limit"):
        read_truths(PATH, IMAGES, NAMES)


@pytest.mark.filterwarnings("ignore")
def test_a_fuzzed_file_is_scored_or_raises_our_error(coco):
    found = Detections(
        np.array([[1, 2, 31, 42]], "f4"), np.ones(1), np.ones(1, int), np.array(["dog"])
    )
    original, rng, scored = json.dumps(coco).encode(), random.Random(0), 0
    for _ in range(400):
        PATH.write_bytes(damaged(original, rng))
        with suppress(DarknetError):
            scorer = coco_scorer(PATH, IMAGES, NAMES)
            for _ in IMAGES:
                scorer.add(found, None, (64, 64))
            assert np.isfinite(scorer.score().figures).all()
            scored += 1
    assert 0 < scored < 400
