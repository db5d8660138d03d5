import json
from dataclasses import replace

import numpy as np
import pytest

from darknet_py import DarknetError, Detections


def made(scores, names=("cat", "dog"), **fields):
    """Each row's box, class and `percent` column follow from its score."""
    scores = np.array(scores, np.float32)
    classes = (scores > 0.5).astype(np.intp)
    boxes = scores[:, None] * np.array([1, 1, 20, 20], np.float32)
    found = Detections(boxes, scores, classes, np.array(names)[classes], names=names, **fields)
    return found.with_columns(percent=np.rint(scores * 100).astype(int))


def test_ids_and_columns_follow_their_rows_everywhere():
    first = made([0.9, 0.2], track_id=np.array([9, 2]))
    second = made([0.6], track_id=np.array([6]))
    parts = [x.with_columns(corner=x.xyxy[:, :2], note=x.class_name) for x in (first, second)]
    merged = Detections.merge([*parts, made([])])
    assert merged.data["percent"].tolist() == [90, 60, 20]
    assert [row.track_id.item() for row in merged] == [9, 6, 2]

    dogs = merged.filter("dog")[::-1]
    assert np.array_equal(dogs.data["corner"], dogs.xyxy[:, :2])
    row = json.loads(dogs.to_json())[0]
    assert (row["track_id"], row["percent"], row["note"], len(row["corner"])) == (6, 60, "dog", 2)
    theirs = dogs.to_supervision()
    assert (theirs.tracker_id.tolist(), theirs.data["percent"].tolist()) == ([6, 9], [60, 90])
    assert set(first.data) == {"percent"}


def test_json_has_null_for_what_is_no_number():
    found = made([0.9, 0.2]).with_columns(speed=[np.nan, 1.5])
    assert [row["speed"] for row in json.loads(found.to_json())] == [None, 1.5]


def test_merging_detectors_joins_their_classes_by_name():
    merged = Detections.merge([made([0.9, 0.2]), made([0.8, 0.3], names=("dog", "owl"))])
    assert merged.names == ["cat", "dog", "owl"]
    assert merged.class_name.tolist() == ["dog", "owl", "dog", "cat"]
    assert merged.class_id.tolist() == [1, 2, 1, 0]


def test_merging_keeps_a_shared_frame_and_makes_columns_of_different_ones():
    first = made([0.2], source="a.jpg", frame_number=1, time=0.0)
    same = Detections.merge([first, first])
    assert (same.source, same.frame_number, set(same.data)) == ("a.jpg", 1, {"percent"})
    second = made([0.9], source="b.jpg", frame_number=2, time=0.5)
    video = Detections.merge(iter([first, second, first]))
    assert video.source is video.frame_number is None
    assert video.data["frame_number"].tolist() == [2, 1, 1]
    assert video.data["time"].tolist() == [0.5, 0, 0]
    assert Detections.merge([video, second]).data["frame_number"].tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.with_columns(area=[1]), "each of the 2 rows"),
        (lambda x: x.with_columns(area=5), "each of the 2 rows"),
        (lambda x: x.with_columns(area=[[1], [1, 2]]), "differ in shape"),
        (lambda x: x.with_columns(confidence=[1, 1]), "another name"),
        (lambda x: replace(x, time=0.0).with_columns(time=[1, 1]), "already has its time"),
        (lambda x: Detections.merge([]), "at least one"),
        (lambda x: Detections.merge([x, x.with_columns(area=[1, 2])]), "column area"),
        (lambda x: Detections.merge([x, replace(x, track_id=x.class_id)]), "column track_id"),
        (lambda x: Detections.merge([x, x.with_columns(percent=["a", "b"])]), "shape or type"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(DarknetError, match=message):
        mistake(made([0.9, 0.2]))


def test_it_prints_as_a_short_table():
    assert repr(made([0.9, 0.2], track_id=np.array([7, 2]), frame_number=3)).splitlines() == [
        "Detections in frame 3: dog 1, cat 1",
        "  dog  0.90  xyxy=(1, 1, 18, 18)  track_id=7",
        "  cat  0.20  xyxy=(0, 0, 4, 4)  track_id=2",
        "  data: percent",
    ]
    assert repr(made([])).startswith("Detections: none")
    assert "\n  and 990 more" in repr(made([0.9] * 1000))
