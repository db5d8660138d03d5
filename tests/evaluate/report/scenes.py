"""Scores made from given detections, with no network."""

from pathlib import Path

import numpy as np
from PIL import Image

from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.evaluate.mean_ap import Criteria, Scorer
from darknet_py.evaluate.report.outcomes import ImageResult
from darknet_py.evaluate.report.score import DetailedScore

A, B, C = [0.2, 0.2, 0.2, 0.2], [0.7, 0.7, 0.2, 0.2], [0.2, 0.7, 0.2, 0.2]
NEAR_A, HALF_OFF_A = [0.22, 0.2, 0.2, 0.2], [0.3, 0.2, 0.2, 0.2]
NAMES = ("cat", "dog", "bird")


def labels(*pairs):
    return np.array([[*box, class_id] for box, class_id in pairs], "f4").reshape(-1, 5)


def scored(
    *images, names=NAMES, criteria=None, difficult=None, file="image{}.png", size=(400, 300)
):
    """Each image is its labels, as (box, class), and its detections, as (box, class, score)."""
    scorer, results = Scorer(len(names), criteria or Criteria()), []
    for number, (truths, detections) in enumerate(images):
        scores = np.zeros((len(detections), len(names)), "f4")
        for row, (_, class_id, score) in enumerate(detections):
            scores[row, class_id] = score
        found = ScoredBoxes(np.array([one[0] for one in detections], "f4").reshape(-1, 4), scores)
        scorer.add(found, labels(*truths), difficult)
        results.append(ImageResult.of(file.format(number), size, labels(*truths), difficult, found))
    return DetailedScore.of(scorer, names, Path("valid.txt"), results)


def random_scenes(seed, count=25):
    """Crowded enough for every kind of error to occur."""
    rng = np.random.default_rng(seed)

    def boxes(most):
        size = rng.integers(most)
        rows = np.hstack([rng.uniform(0.3, 0.55, (size, 2)), rng.uniform(0.2, 0.3, (size, 2))])
        return [(row, rng.integers(len(NAMES))) for row in rows]

    return [(boxes(6), [(*one, rng.uniform(0.006, 1)) for one in boxes(9)]) for _ in range(count)]


def write_images(score):
    for image in score.results:
        Image.new("RGB", image.size, "grey").save(image.file)


def write_labels(score):
    for image in score.results:
        if len(image.truths):
            np.savetxt(Path(image.file).with_suffix(".txt"), np.roll(image.truths, 1, axis=1), "%g")
