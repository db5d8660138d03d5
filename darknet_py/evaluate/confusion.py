"""The confusion matrix: which classes a detector mistakes for which."""

from collections import Counter

import numpy as np

from darknet_py.boxes.geometry import Floats, Ints
from darknet_py.boxes.overlaps import overlap_blocks
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.evaluate.mean_ap import Criteria, match_image

NOTHING = -1  # the true class of a false alarm, and the detected class of a missed truth


class Confusion:
    """Counts pairs of (true class, detected class), in agreement with `map`'s text.

    The diagonal holds each class's TP. The rest of its column adds up to its FP, and the rest of
    its row to its FN. A false positive that covers a missed truth of another class is paired with
    that truth.
    """

    def __init__(self, criteria: Criteria) -> None:
        self.criteria = criteria
        self.counts: Counter[tuple[int, int]] = Counter()

    def add(self, found: ScoredBoxes, truths: Floats) -> None:
        """One image. `truths` is (N, 5) rows of x, y, width, height, class."""
        matches = match_image(found, truths, self.criteria)
        self.counts.update((hit, hit) for hit in matches.classes[matches.is_true].tolist())
        missed = np.delete(truths, matches.truth[matches.is_true], axis=0)

        false = np.flatnonzero(matches.is_false)
        false = false[np.argsort(-matches.scores[false], kind="stable")]
        classes = matches.classes[false]
        covered: dict[int, Ints] = {}  # the missed truths under each, the best overlap first
        for rows, columns, ious in overlap_blocks(matches.boxes[false], missed[:, :4]):
            ious *= classes[rows, None] != missed[columns, 4]
            for row, overlaps in zip(rows.tolist(), ious, strict=True):
                close = np.flatnonzero(overlaps > self.criteria.iou_thresh)
                covered[row] = columns[close[np.argsort(-overlaps[close], kind="stable")]]

        is_unpaired = np.ones(len(missed), bool)
        for row, detected in enumerate(classes.tolist()):
            paired = next((truth for truth in covered.get(row, ()) if is_unpaired[truth]), None)
            actual = NOTHING
            if paired is not None:
                is_unpaired[paired], actual = False, int(missed[paired, 4])
            self.counts[actual, detected] += 1
        self.counts.update((int(actual), NOTHING) for actual in missed[is_unpaired, 4])
