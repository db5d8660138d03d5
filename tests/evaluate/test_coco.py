import numpy as np
import pytest

from darknet_py import Detections
from darknet_py.evaluate.coco import CocoScorer
from darknet_py.evaluate.coco_annotations import CocoTruth

IMAGES, CLASSES = 12, 4


def scene(rng):
    """Truths of all sizes, some of them crowds, and noisy detections of which many tie."""
    count = rng.integers(7)
    boxes = np.hstack([rng.uniform(0, 99, (count, 2)), rng.uniform(9, 150, (count, 2))]).round()
    classes = rng.integers(CLASSES - 1, size=count)
    truths = [
        CocoTruth(c, box, box[2] * box[3], bool(rng.random() < 0.15))
        for c, box in zip(classes.tolist(), boxes.tolist(), strict=True)
    ]
    seen = np.arange(count).repeat(rng.integers(4, size=count))
    found = (boxes[seen] + rng.integers(-6, 7, (len(seen), 4))).astype("f4")
    guesses = np.where(rng.random(len(seen)) < 0.2, rng.integers(CLASSES), classes[seen])
    return truths, found, np.sort(rng.integers(1, 9, len(seen)) / 8)[::-1], guesses


@pytest.mark.parametrize("only", [None, {2, 0}])
@pytest.mark.parametrize("seed", range(3))
def test_the_figures_and_the_lines_are_those_of_pycocotools(capsys, seed, only):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    rng = np.random.default_rng(seed)
    scenes, rows, annotations = [scene(rng) for _ in range(IMAGES)], [], []
    ours = CocoScorer(CLASSES, [truths for truths, *_ in scenes])
    for image, (truths, boxes, scores, classes) in enumerate(scenes):
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        ours.add(Detections(corners, scores, classes, classes.astype(str)), None, None)
        rows.append(np.column_stack([np.full(len(boxes), image), boxes, scores, classes]))
        keys = "category_id", "bbox", "area", "iscrowd"
        annotations += [dict(zip(keys, x, strict=True), image_id=image) for x in truths]
    score = ours.score(only)
    assert capsys.readouterr() == ("", "")

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(IMAGES)],
        "categories": [{"id": number} for number in range(CLASSES)],
        "annotations": [x | {"id": number} for number, x in enumerate(annotations, 1)],
    }
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(np.concatenate(rows)), "bbox")
    theirs.params.catIds = list(only or range(CLASSES))
    theirs.evaluate()
    theirs.accumulate()
    capsys.readouterr()
    theirs.summarize()
    assert score.figures == pytest.approx(theirs.stats.tolist()) and score.figures[0] > 0
    assert score.text == capsys.readouterr().out.rstrip("\n")
    assert score.by_class == pytest.approx(theirs.eval["precision"][..., 0, -1].mean(axis=(0, 1)))


@pytest.mark.parametrize(("truths", "expected"), [(1, 0), (0, -1)])
def test_a_detector_that_finds_nothing_is_scored(truths, expected):
    scorer, none = CocoScorer(2), np.zeros(0, int)
    labels = np.array([[0.5, 0.5, 0.2, 0.2, 1]], "f4")[:truths]
    scorer.add(Detections(np.zeros((0, 4)), none, none, none.astype(str)), labels, (99, 99))
    assert scorer.score().figures[0] == expected
