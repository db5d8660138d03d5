"""A detector's precision-recall curves and its confusion matrix."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from darknet_py.cfg.class_thresholds import ByClass
from darknet_py.evaluate.confusion import NOTHING, Confusion
from darknet_py.evaluate.mean_ap import Score
from darknet_py.media.figures import plain_text
from darknet_py.media.fonts import families_for

_NAMED_CURVES = 10
_MOST_CLASSES = 80


@plain_text
def precision_recall_figure(score: Score, names: Sequence[str]) -> Figure:
    """A curve for each labelled class. The ten commonest are named, and the rest are grey."""
    figure = Figure((9, 6), dpi=110, layout="constrained")
    axes = figure.subplots()
    recall = np.linspace(0, 1, score.curves.shape[1])
    present = np.argsort(-score.truths, kind="stable")[: np.count_nonzero(score.truths)]
    axes.plot(recall, score.curves[present[_NAMED_CURVES:]].T, color="0.85", linewidth=0.7)
    named = present[:_NAMED_CURVES]
    lines = axes.plot(recall, score.curves[named].T)
    labels = [f"{_short(names[c])}: {score.average_precision[c]:.1%}" for c in named]
    if len(present):
        lines += axes.plot(recall, score.curves[present].mean(axis=0), "black", linewidth=3)
        labels.append(f"{len(present)} labelled classes: {score.labelled_mean_ap:.1%}")
    font = {"family": families_for(labels)}
    figure.legend(lines, labels, loc="outside right upper", title="AP", prop=font)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.set_title(f"Precision and recall at IoU {score.criteria.iou_thresh:g}")
    axes.grid(alpha=0.3)
    return figure


@plain_text
def confusion_figure(confusion: Confusion, names: Sequence[str]) -> Figure:
    """Shows the classes that occur, or the 80 commonest if there are more."""
    occurrences: Counter[int] = Counter()
    for pair, count in confusion.counts.items():
        occurrences.update({class_id: count for class_id in pair if class_id != NOTHING})
    shown = [*sorted(class_id for class_id, _ in occurrences.most_common(_MOST_CLASSES)), NOTHING]
    counts = np.array([[confusion.counts[actual, found] for found in shown] for actual in shown])
    labels = [*(_short(names[class_id]) for class_id in shown[:-1]), "(nothing)"]

    inches = max(6, 2 + 0.22 * len(shown))
    figure = Figure((inches, inches), dpi=110, layout="constrained")
    axes = figure.subplots()
    shade = PowerNorm(0.5, 0, max(1, counts.max()))
    axes.imshow(counts, cmap="Blues", norm=shade)
    size = 10 if len(shown) < 12 else 7
    for row, column in np.argwhere(counts):
        colour = "white" if shade(counts[row, column]) > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=size)
    font = families_for(labels)
    axes.set_xticks(range(len(shown)), labels, rotation=90, size=size, family=font)
    axes.set_yticks(range(len(shown)), labels, size=size, family=font)
    axes.set(xlabel="detected as", ylabel="labelled as")
    iou_thresh, thresh, _ = confusion.criteria
    least = "its class's threshold" if isinstance(thresh, ByClass) else f"{thresh:g}"
    title = f"Score above {least}, IoU above {iou_thresh:g}\nThe diagonal is TP = {counts.trace()}"
    if len(occurrences) > _MOST_CLASSES:
        title += f", in the {_MOST_CLASSES} commonest of {len(occurrences)} classes"
    axes.set_title(title)
    return figure


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"
