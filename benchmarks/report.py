"""Measures the report: where planted label mistakes rank, and its cost on a long list."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.fixtures import Row, print_rows
from darknet_py import Detector
from darknet_py.boxes.geometry import paired_iou
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.data.dataset import Dataset
from darknet_py.evaluate.mean_ap import Scorer
from darknet_py.evaluate.report.files import ReportFiles
from darknet_py.evaluate.report.outcomes import ImageResult, Outcome, match_outcomes
from darknet_py.evaluate.report.score import DetailedScore
from darknet_py.evaluate.report.suspects import find_suspects

TRIALS, LONG_LIST = 50, 5000
MISTAKES = ("missing", "wrong_class", "misplaced", "spurious")  # that only a detector can find


def plant(kind, truths, row, classes, rng):
    """The labels with a mistake made of `row`, and the box at which it should be reported."""
    label, others = truths[row].copy(), np.delete(truths, row, axis=0)
    if kind == "missing":
        return others, label[:4]
    if kind == "spurious":  # a label of the same size and class, anywhere
        label[:2], others = label[2:4] / 2 + rng.random(2) * (1 - label[2:4]), truths
    elif kind == "wrong_class":
        label[4] = (label[4] + rng.integers(1, classes)) % classes
    else:  # moved inwards by half its width or height
        axis = rng.integers(2)
        label[axis] += np.copysign(label[2 + axis] / 2, 0.5 - label[axis])
    return np.vstack([others, label]), label[:4]


def planted_ranks(score, kind, victims, rng):
    """The rank of one planted mistake in each trial, or infinity if it is not listed."""
    for index, row in rng.permutation(victims)[:TRIALS]:
        images = list(score.results)
        truths, box = plant(kind, images[index].truths, row, len(score.names), rng)
        images[index] = images[index]._replace(truths=truths)
        ranks = (
            rank
            for rank, suspect in enumerate(find_suspects(images), 1)
            if suspect.image == index and paired_iou(suspect.box[None], box[None])[0] > 0.5
        )
        yield next(ranks, np.inf)


def ranking_rows(score):
    yield Row("Suspects before any is planted", f"{len(score.suspects)}")
    for least, title in ((0.9, "found above 0.9"), (0.5, "found above 0.5"), (None, "any")):
        victims = []
        for index, image in enumerate(score.results):
            kinds = match_outcomes(image, image.truths, 0.5).above(least or 0).truth_kinds
            victims += [
                (index, row) for row in np.flatnonzero((kinds == Outcome.CORRECT) | (not least))
            ]
        for kind in MISTAKES:
            ranks = np.array([*planted_ranks(score, kind, victims, np.random.default_rng(0))])
            yield Row(
                f"{kind}, object {title}",
                f"median rank {np.median(ranks):.0f}, {np.mean(ranks <= 10):.0%} in the first 10, "
                f"{np.isfinite(ranks).mean():.0%} listed",
            )


def lengthened(score, count):
    """A score of `count` images: the scored ones over and over, with their detections jittered."""
    rng, classes = np.random.default_rng(0), len(score.names)
    scorer, results = Scorer(classes, score.criteria), []
    for index in range(count):
        image = score.results[index % len(score.results)]
        shifts = rng.normal(0, 0.05, image.boxes.shape) * np.tile(image.boxes[:, 2:], 2)
        scores = image.scores ** rng.uniform(0.7, 1.3, len(image.scores))
        by_class = np.eye(classes)[image.classes] * scores[:, None]
        found = ScoredBoxes((image.boxes + shifts).astype("f4"), by_class.astype("f4"))
        scorer.add(found, image.truths)
        results.append(ImageResult.of(image.file, image.size, image.truths, None, found))
    return DetailedScore.of(scorer, score.names, score.source, results)


def cost_rows(score, count):
    score = lengthened(score, count)
    files, truths = zip(*((Path(one.file), one.truths) for one in score.results), strict=True)
    dataset = Dataset(score.source, files, truths)
    start = time.process_time()
    best = score.thresholds["best"]["threshold"]
    yield Row(
        f"{count} images, {score.detection_count} detections: the best threshold, {best}",
        f"{time.process_time() - start:.2f} s of CPU",
    )
    for title, paths in (("the JSON", (None, "r.json")), ("then the page", ("r.html", None))):
        start = time.process_time()
        [path] = ReportFiles(*paths, dataset, []).write(score, "benchmark")
        seconds, megabytes = time.process_time() - start, path.stat().st_size / 1e6
        yield Row(f"{count} images: {title}", f"{seconds:.1f} s of CPU, {megabytes:.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "cfg", "weights"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    options = parser.parse_args()
    score = Detector(options.cfg, options.weights).val(options.data)
    # The rows are measured in another folder.
    score.results[:] = [one._replace(file=str(Path(one.file).absolute())) for one in score.results]
    print_rows(row for rows in (ranking_rows(score), cost_rows(score, LONG_LIST)) for row in rows)


if __name__ == "__main__":
    main()
