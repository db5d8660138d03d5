"""Darknet's lines of output, with its exact spacing, because people's scripts parse them."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.cfg.class_thresholds import default_of, exceptions
from darknet_py.evaluate.mean_ap import Score
from darknet_py.infer.classification import Accuracy
from darknet_py.train.monitoring.events import Iteration

_JSON_THRESH = 0.005  # Darknet leaves lower scores out of its JSON, whatever -thresh says


def iteration_line(iteration: Iteration, of_detector: bool) -> str:
    number, losses = iteration.number, f"{iteration.loss:f}, {iteration.average_loss:f} avg"
    start = (
        f" {number}: {losses} loss"
        if of_detector
        else f"{number}, {iteration.epochs:.3f}: {losses}"
    )
    return (
        f"{start}, {iteration.rate:f} rate, {iteration.seconds:f} seconds, "
        f"{iteration.seen} images, "
        f"{iteration.seconds_left / 3600:f} hours left"
    )


def accuracy_line(accuracy: Accuracy) -> str:
    return f"top 1: {accuracy.first:f}, top {accuracy.top}: {accuracy.among_top:f}"


def timing_line(entry: str, seconds: float) -> str:
    return f"{entry}: Predicted in {1000 * seconds:f} milli-seconds."


def demo_lines(
    found: ScoredBoxes, names: Sequence[str], size: tuple[int, int], positions: bool
) -> Iterator[str]:
    """A line for each box. Darknet's demo truncates the corner and keeps it inside the frame."""
    for (x, y, w, h), scores in zip(found.boxes.tolist(), found.scores, strict=True):
        line = ", ".join(
            f"{names[c]}: {scores[c] * 100:.0f}% " for c in np.flatnonzero(scores).tolist()
        )
        x, y, w, h = (min(value, 1) for value in (x, y, w, h))
        left, top = max(0, int((x - w / 2) * size[0])), max(0, int((y - h / 2) * size[1]))
        corner = f"left_x: {left:4}   top_y: {top:4}"
        extent = f"width: {w * size[0]:4.0f}   height: {h * size[1]:4.0f}"
        yield f"{line}\t({corner}   {extent})" if positions else line


def detection_lines(
    found: ScoredBoxes, names: Sequence[str], size: tuple[int, int], positions: bool
) -> Iterator[str]:
    """Boxes from left to right; for each, its best class and then its others."""
    for row in np.argsort(found.boxes[:, 0] - found.boxes[:, 2] / 2, kind="stable"):
        (x, y, w, h), scores = found.boxes[row].tolist(), found.scores[row]
        left, top, width, height = map(
            _rounded, np.array([x - w / 2, y - h / 2, w, h]) * (size * 2)
        )
        position = f"\t(left_x: {left}   top_y: {top}   width: {width}   height: {height})"
        for class_id in dict.fromkeys([int(scores.argmax()), *np.flatnonzero(scores).tolist()]):
            yield f"{names[class_id]}: {scores[class_id] * 100:.0f}%{position if positions else ''}"


def _rounded(value: float) -> str:
    return f"{math.copysign(math.floor(abs(value) + 0.5), value):4.0f}"  # as C: 0.5 gives 1, not 0


def json_frame(
    frame_id: int,
    found: ScoredBoxes | None,
    names: Sequence[str],
    filename: str | None = None,
    track_ids: Sequence[int] | None = None,
    extra_fields: Mapping[str, object] | None = None,
) -> str:
    """One element of the -out array. An image that could not be read keeps its place.

    `track_ids` has a number for each box, and `extra_fields` are added to the frame's own.
    """
    objects = []
    if found is not None:
        for row, class_id in np.argwhere(found.scores > _JSON_THRESH):
            x, y, w, h = found.boxes[row]
            track = "" if track_ids is None else f', "track_id":{track_ids[row]}'
            objects.append(
                f'  {{"class_id":{class_id}, "name":{json.dumps(names[class_id])}, '
                f'"relative_coordinates":{{"center_x":{x:f}, "center_y":{y:f}, '
                f'"width":{w:f}, "height":{h:f}}}, "confidence":{found.scores[row, class_id]:f}'
                f"{track}}}"
            )
    fields = [f'"frame_id":{frame_id}']
    if filename is not None:
        fields.append(f'"filename":{json.dumps(filename)}')
    if found is None:
        fields.append('"unreadable":true')
    fields += [f'"{key}":{json.dumps(value)}' for key, value in (extra_fields or {}).items()]
    fields.append('"objects": [ \n' + ", \n".join(objects) + "\n ] ")
    return "{\n " + ", \n ".join(fields) + "\n}"


def map_text(score: Score, names: Sequence[str]) -> str:
    iou_thresh, thresholds, points = score.criteria
    thresh = default_of(thresholds)
    truths, true, false = (
        score.truths.sum(),
        score.true_positives.sum(),
        score.false_positives.sum(),
    )
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    lines = [
        "",
        f" detections_count = {score.detection_count}, unique_truth_count = {truths}  ",
        *(
            f"class_id = {c}, name = {names[c]}, ap = {score.average_precision[c]:.2%}   \t "
            f"(TP = {score.true_positives[c]}, FP = {score.false_positives[c]}) "
            for c in score.class_ids
        ),
        "",
        f" for conf_thresh = {thresh:.2f}, precision = {score.precision:.2f}, "
        f"recall = {score.recall:.2f}, F1-score = {score.f1:.2f} ",
        f" for conf_thresh = {thresh:.2f}, TP = {true}, FP = {false}, FN = {truths - true}, "
        f"average IoU = {score.average_iou * 100:.2f} % ",
        "",
        f" IoU threshold = {iou_thresh * 100:2.0f} %, used {method} ",
        f" mean average precision (mAP@{iou_thresh:.2f}) = {score.mean_ap:f}, "
        f"or {score.mean_ap * 100:.2f} % ",
    ]
    if own := [f"{names[c]} {value:g}" for c, value in exceptions(thresholds).items()]:
        lines.append(f"\n counted at their own thresholds: {', '.join(own)}")
    return "\n".join(lines)
