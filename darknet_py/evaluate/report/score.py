"""The score of `detector map` and `Detector.val`, with the facts that explain it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.cfg.class_names import distinct_names
from darknet_py.cfg.class_thresholds import default_of, exceptions
from darknet_py.data.labels import CLASS
from darknet_py.data.lists import find_label
from darknet_py.evaluate.coco import CocoScorer
from darknet_py.evaluate.confusion import Confusion
from darknet_py.evaluate.mean_ap import Criteria, Score, Scorer
from darknet_py.evaluate.report.breakdown import SIZES, error_costs, size_scores
from darknet_py.evaluate.report.edits import Edit, edits_for
from darknet_py.evaluate.report.outcomes import (
    ERRORS,
    ImageResult,
    Outcome,
    Outcomes,
    match_outcomes,
)
from darknet_py.evaluate.report.pasting import FEWEST_TRUTHS, Pasteable, pasteable
from darknet_py.evaluate.report.suspects import Suspect, find_suspects
from darknet_py.evaluate.thresholds import THRESHOLDS, ThresholdCurve, threshold_curves
from darknet_py.evaluate.validation import ValidationSet, match_detections, truths_of
from darknet_py.infer.predictor import Predictor
from darknet_py.media.images import Size
from darknet_py.progress import ProgressReporter, no_progress

JSON_FORMAT, JSON_VERSION = "darknet-py map", 2

Facts = dict[str, Any]  # plain numbers, text, lists and dicts, as JSON holds them


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DetailedScore(Score):
    """A `Score` that has kept its detections, and explains itself by class name.

    Each explanation is worked out when it is first read, and has the form that it has in the JSON.
    """

    names: list[str] = field(repr=False)  # made distinct, so that they can be keys
    given_names: list[str] = field(repr=False)  # as the model has them
    source: Path  # the list or folder that was scored
    results: list[ImageResult] = field(repr=False)
    scorer: Scorer = field(repr=False)
    coco_report: str | None = field(default=None, repr=False)  # `coco`, as pycocotools prints it

    @classmethod
    def of(
        cls, scorer: Scorer, names: Sequence[str], source: Path, results: list[ImageResult]
    ) -> "DetailedScore":
        """`results` are the images that `scorer` has seen."""
        return cls(
            **vars(scorer.score()),
            names=distinct_names(names),
            given_names=list(names),
            source=source,
            results=results,
            scorer=scorer,
        )

    def __repr__(self) -> str:
        return self.table(self.names)

    def to_dict(self) -> Facts:
        """All that `detector map -out` writes."""
        counts = self.truths.sum(), self.true_positives.sum(), self.false_positives.sum()
        return {
            "format": JSON_FORMAT,
            "version": JSON_VERSION,
            "source": str(self.source),
            "iou_thresh": float(self.criteria.iou_thresh),
            "thresh": float(default_of(self.criteria.thresh)),
            "class_thresh": {self.names[c]: x for c, x in exceptions(self.criteria.thresh).items()},
            "points": int(self.criteria.points),
            "mean_ap": self.mean_ap,
            "labelled_mean_ap": self.labelled_mean_ap,
            **tally(*counts),
            "average_iou": self.average_iou,
            "coco": self.coco,
            "classes": self.classes,
            "sizes": self.sizes,
            "thresholds": self.thresholds,
            "errors": self.errors,
            "confusions": self.confusions,
            "images": self.images,
            "suspects": self.suspects,
        }

    @cached_property
    def classes(self) -> Facts:
        """Each class's AP and its tally, as `detector map` prints them."""
        return {
            self.names[c]: {
                "class_id": c,
                "ap": float(self.average_precision[c]),
                **tally(self.truths[c], self.true_positives[c], self.false_positives[c]),
            }
            for c in self.class_ids.tolist()
        }

    @cached_property
    def sizes(self) -> Facts:
        """The figures of small, medium and large objects, over the classes that have any."""
        _, thresh, points = self.criteria
        scores = size_scores(self.results, self.outcomes, len(self.names), points, thresh)
        facts = {}
        for size, (precisions, truths, true, detections) in zip(SIZES, scores, strict=True):
            facts[size] = {
                "mean_ap": float(precisions[truths > 0].mean()) if truths.any() else None,
                **tally(truths.sum(), true, detections - true),
                "classes": {
                    self.names[c]: {"ap": float(precisions[c]), "truths": int(truths[c])}
                    for c in np.flatnonzero(truths)
                },
            }
        return facts

    @cached_property
    def thresholds(self) -> Facts:
        """The best threshold and the curve it lies on, overall and for each labelled class."""
        overall, by_class = threshold_curves(self.scorer.ranking(), self.truths)
        classes = {self.names[c]: _curve_facts(curve) for c, curve in by_class.items()}
        return {**_curve_facts(overall), "classes": classes}

    @cached_property
    def errors(self) -> Facts:
        """What each kind of error costs in mAP, and how often it occurs above the threshold."""
        costs = error_costs(self.outcomes, len(self.names), self.criteria.points)
        counts: Counter[tuple[Outcome, int]] = Counter()
        for image in self.error_counts:
            counts.update(image)
        ids = self.class_ids.tolist()
        return {
            kind.key: {
                "cost": float(costs[kind][ids].mean()),
                "count": sum(counts[kind, c] for c in ids),
                "classes": {
                    self.names[c]: {"cost": float(costs[kind][c]), "count": counts[kind, c]}
                    for c in ids
                },
            }
            for kind in ERRORS
        }

    @cached_property
    def confusions(self) -> list[Facts]:
        """Which class was taken for which above the threshold, the commonest pair first."""
        pairs: Counter[tuple[int, int]] = Counter()
        for found in self.confident_outcomes:
            rows = found.kinds == Outcome.WRONG_CLASS.value
            labelled, detected = found.truth_classes[found.targets[rows]], found.classes[rows]
            pairs.update(zip(labelled.tolist(), detected.tolist(), strict=True))
        return [
            {"labelled": self.names[labelled], "detected": self.names[detected], "count": count}
            for (labelled, detected), count in pairs.most_common()
        ]

    @cached_property
    def images(self) -> list[Facts]:
        """Every image with its errors above the threshold, the worst first."""
        return [self._image_facts(index) for index in self.worst_first]

    @cached_property
    def suspects(self) -> list[Facts]:
        """The suspected label mistakes, the most likely first."""
        edits = edits_for(self.ranked_suspects, self.results, len(self.names))
        return list(map(self._suspect_facts, self.ranked_suspects, edits))

    @cached_property
    def class_thresholds(self) -> Pasteable | None:
        """The best thresholds of the classes that have enough truths to tell, if any has."""
        best = {
            figures["class_id"]: point["threshold"]
            for name, figures in self.classes.items()
            if figures["truths"] >= FEWEST_TRUTHS
            and (point := self.thresholds["classes"][name]["best"])
        }
        return pasteable(best, self.given_names) if best else None

    # The rest are the arrays behind those facts, which the page draws from too.

    @cached_property
    def outcomes(self) -> list[Outcomes]:
        only = None if len(self.class_ids) == len(self.names) else self.class_ids.tolist()
        return [
            match_outcomes(image, truths_of(image.truths, only), self.criteria.iou_thresh)
            for image in self.results
        ]

    @cached_property
    def confident_outcomes(self) -> list[Outcomes]:
        return [found.above(self.criteria.thresh) for found in self.outcomes]

    @cached_property
    def error_counts(self) -> list[Counter[tuple[Outcome, int]]]:
        """For each image, its errors above the threshold by kind and labelled class."""
        return [Counter(error[:2] for error in x.errors()) for x in self.confident_outcomes]

    @cached_property
    def worst_first(self) -> list[int]:
        """The images' numbers by falling count of errors, and then by rising count of truths."""
        return sorted(
            range(len(self.results)),
            key=lambda index: (-self.error_counts[index].total(), len(self.outcomes[index].truths)),
        )

    @cached_property
    def ranked_suspects(self) -> list[Suspect]:
        # The search sees the labels of all classes, so that a filter makes none seem missing.
        scored = set(self.class_ids.tolist())
        return [suspect for suspect in find_suspects(self.results) if suspect.class_id in scored]

    def _image_facts(self, index: int) -> Facts:
        image, found = self.results[index], self.confident_outcomes[index]
        true = int(np.count_nonzero(found.kinds == Outcome.CORRECT.value))
        kinds: Facts = {}
        for (kind, class_id), count in sorted(self.error_counts[index].items()):
            kinds.setdefault(kind.key, {})[self.names[class_id]] = count
        return {
            "file": image.file,
            **({} if image.size else {"unreadable": True}),
            "errors": self.error_counts[index].total(),
            **tally(len(found.truths), true, len(found.kinds) - true),
            "kinds": kinds,
        }

    def _suspect_facts(self, suspect: Suspect, edit: Edit) -> Facts:
        file, label, detection = self.results[suspect.image].file, suspect.label, suspect.detection
        label_file = find_label(Path(file))
        return {
            "file": file,
            "label_file": label_file and str(label_file),
            "kind": suspect.kind,
            "suspicion": round(suspect.suspicion, 4),
            "class": self.names[suspect.class_id],
            "label": None if label is None else self._box_facts(label[:CLASS], suspect.class_id),
            "detection": detection
            and {
                **self._box_facts(detection.box, detection.class_id),
                "score": round(detection.score, 4),
            },
            "edit": edit._asdict(),
        }

    def _box_facts(self, box: Floats, class_id: int) -> Facts:
        rounded = [round(value, 6) for value in box.tolist()]
        return {"class": self.names[class_id], "class_id": class_id, "box": rounded}


def tally(truths: int, true: int, false: int) -> Facts:
    truths, true, false = int(truths), int(true), int(false)
    return {
        "truths": truths,
        "tp": true,
        "fp": false,
        "fn": truths - true,
        "precision": true / max(1, true + false),
        "recall": true / max(1, truths),
        "f1": 2 * true / max(1, true + false + truths),
    }


def _curve_facts(curve: ThresholdCurve) -> Facts:
    best = curve.best
    columns = {
        "threshold": THRESHOLDS,
        "precision": curve.precision,
        "recall": curve.recall,
        "f1": curve.f1,
    }
    return {
        "best": best and best._asdict(),
        "curve": {key: values.round(6).tolist() for key, values in columns.items()},
    }


def evaluate_in_detail(
    predictor: Predictor,
    validation: ValidationSet,
    criteria: Criteria,
    names: Sequence[str],
    coco: CocoScorer | None = None,
    confusion: Confusion | None = None,
    progress: ProgressReporter = no_progress,
) -> DetailedScore:
    """Darknet's score, with each image's detections kept. The same pass fills `confusion`."""
    dataset, results = validation.dataset, []

    def keep(index: int, size: Size | None, found: ScoredBoxes) -> None:
        file, truths = str(dataset.images[index]), dataset.truths(index).copy()
        if confusion:
            confusion.add(found, truths_of(truths, predictor.classes))
        results.append(ImageResult.of(file, size, truths, validation.difficult[index], found))

    scorer = match_detections(predictor, validation, criteria, coco, progress, keep)
    score = DetailedScore.of(scorer, names, dataset.source, results)
    if coco is None:
        return score
    coco_score = coco.score(predictor.classes)
    return replace(score, coco=coco_score.figures, coco_report=coco_score.text)
