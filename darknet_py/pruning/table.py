"""Scores a model on the valid list, and sets the original and the pruned one side by side."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.layer import value_count
from darknet_py.evaluate.coco import CocoScorer
from darknet_py.evaluate.mean_ap import Criteria
from darknet_py.evaluate.validation import ValidationSet, match_detections
from darknet_py.infer.predictor import Predictor
from darknet_py.progress import progress_bar

MOST_LOSS = 0.01  # of AP: within this, the accuracy counts as held


class Figures(NamedTuple):
    """One model's accuracy and size. The classes are those that the valid list has boxes of."""

    ap: float  # COCO's, from IoU 0.5 to 0.95
    mean_ap: float  # Darknet's, at IoU 0.5
    by_class: dict[int, tuple[float, float]]  # the same two
    bflops: float
    megabytes: float

    def holds(self, original: "Figures") -> bool:
        return self.ap >= original.ap - MOST_LOSS


def figures_of(predictor: Predictor, validation: ValidationSet) -> Figures:
    plan = predictor.plan
    coco = CocoScorer(plan.classes)
    score = match_detections(predictor, validation, Criteria(), coco, progress_bar).score()
    strict, labelled = coco.score(), score.truths.nonzero()[0].tolist()
    return Figures(
        strict.figures[0],
        score.mean_ap,
        {x: (strict.by_class[x], float(score.average_precision[x])) for x in labelled},
        plan.flops / 1e9,
        sum(4 * value_count(layer.arrays) for layer in plan.layers) / 1e6,
    )


@dataclass(frozen=True)
class Pruned:
    """What `prune` has written, and how it compares. It prints as the command's table."""

    cfg: Path
    weights: Path
    names: list[str]
    before: Figures
    after: Figures
    milliseconds: float  # the original's, from an image to its boxes
    speedup: float  # as measured
    wanted: float | None

    @property
    def is_accurate(self) -> bool:
        """Whether it has lost at most one point of AP."""
        return self.after.holds(self.before)

    def __str__(self) -> str:
        before, after = self.before, self.after
        rows = [("AP", 100 * before.ap, 100 * after.ap), *self._class_rows(0)]
        rows += [("mAP@0.5", 100 * before.mean_ap, 100 * after.mean_ap), *self._class_rows(1)]
        rows += [
            ("Milliseconds", self.milliseconds, self.milliseconds / self.speedup),
            ("BFLOPs", before.bflops, after.bflops),
            ("Megabytes", before.megabytes, after.megabytes),
        ]
        lines = [f"{old:8.2f}{new:8.2f}  {title}" for title, old, new in rows]
        return "\n".join([f"{'before':>8}{'after':>8}", *lines, "", *self._verdict()])

    def _class_rows(self, column: int) -> list[tuple[str, float, float]]:
        return [
            (f"  {self.names[x]}", 100 * old[column], 100 * self.after.by_class[x][column])
            for x, old in self.before.by_class.items()
        ]

    def _verdict(self) -> list[str]:
        lines = [f"It is {self.speedup:.2f} times as fast here."]
        if self.wanted and self.speedup < self.wanted:
            lines[0] += f" That is short of {self.wanted:g}; a busy machine spoils the timing."
        if self.is_accurate:
            return [*lines, "The accuracy is held: it has lost at most one point of AP."]
        lost = 100 * (self.before.ap - self.after.ap)
        return [
            *lines,
            f"The accuracy is NOT held: it has lost {lost:.1f} points of AP. "
            "Ask for less speed, or give it more time.",
        ]
