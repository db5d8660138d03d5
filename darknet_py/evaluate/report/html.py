"""Fills the report's page: the tables through Jinja, and the data that its script draws from."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from importlib.resources import files

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from darknet_py.boxes.geometry import Floats
from darknet_py.data.labels import CLASS
from darknet_py.errors import DarknetError
from darknet_py.evaluate.report.outcomes import Outcome, Outcomes, joined
from darknet_py.evaluate.report.pasting import FEWEST_TRUTHS
from darknet_py.evaluate.report.pictures import (
    WHOLE,
    boxes_in_view,
    close_up,
    embedded_picture,
    most_wanted,
)
from darknet_py.evaluate.report.score import DetailedScore, Facts, tally
from darknet_py.evaluate.report.suspects import Suspect
from darknet_py.media.images import decode_image
from darknet_py.processes.threads import prefetched_map
from darknet_py.progress import ProgressReporter

# These keep the page small, however long the list is. The JSON has no such limits.
_MOST_IMAGES, _MOST_SUSPECTS = 10_000, 2000
_MOST_PICTURES, _PICTURE_BYTES, _PICTURE_SIDE = 150, 4_000_000, 560
_MOST_CLOSE_UPS, _CLOSE_UP_BYTES, _CLOSE_UP_SIDE = 120, 1_500_000, 360
_LARGEST_SIDE = 1600  # where there are few pictures, each may be larger
_THREADS = 4


def render_page(score: DetailedScore, model: str, progress: ProgressReporter) -> str:
    """One HTML document that holds its own script, style and pictures."""
    template, style, script = (
        (files(__package__) / "page" / name).read_text("utf-8")
        for name in ("page.html", "page.css", "page.js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["percent"] = lambda value: (
        "\N{EN DASH}" if value is None else f"{value:.1%}"
    )
    environment.filters["grouped"] = "{:,}".format
    environment.filters["counted"] = lambda count, noun, ending="s": (
        f"{count:,} {noun}{ending * (count != 1)}"
    )
    facts = _with_one_tally(score)
    data = {
        "names": score.names,
        "thresh": facts["thresh"],
        "outcomes": [outcome.key for outcome in Outcome],
        "thresholds": score.thresholds["curve"]["threshold"],
        "overall": _curve(score.thresholds),
        "curves": {
            score.classes[name]["class_id"]: _curve(one)
            for name, one in score.thresholds["classes"].items()
        },
        "images": _image_entries(score, progress),
        "suspects": _suspect_entries(score, progress),
    }
    return environment.from_string(template).render(
        facts=facts,
        data=data,
        pasteable=score.class_thresholds,
        fewest_truths=FEWEST_TRUTHS,
        model=model,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _with_one_tally(score: DetailedScore) -> Facts:
    """The JSON's facts, but with Darknet's tallies replaced by that of the curves and the images.

    Darknet lets a detection under the threshold take a truth, which no threshold in use does.
    """
    facts, counts = score.to_dict(), _counts_by_class(joined(score.confident_outcomes))
    classes = {
        name: one | tally(*counts.get(one["class_id"], (0, 0, 0)))
        for name, one in score.classes.items()
    }
    totals = (sum(one[key] for one in classes.values()) for key in ("truths", "tp", "fp"))
    return facts | tally(*totals) | {"classes": classes}


def _counts_by_class(found: Outcomes) -> dict[int, tuple[int, int, int]]:
    """The truths, the correct detections and the false ones of each class that has any."""
    is_correct = found.kinds == Outcome.CORRECT.value
    parts = found.truth_classes, found.classes[is_correct], found.classes[~is_correct]
    truths, true, false = (Counter(part.tolist()) for part in parts)
    return {c: (truths[c], true[c], false[c]) for c in truths | false}


def _curve(facts: Facts) -> Facts:
    curve = {key: facts["curve"][key] for key in ("precision", "recall", "f1")}
    return {"best": facts["best"] and facts["best"]["threshold"], **curve}


def _image_entries(score: DetailedScore, progress: ProgressReporter) -> list[Facts]:
    """The images that have errors, the worst first."""
    listed = [index for index in score.worst_first[:_MOST_IMAGES] if score.error_counts[index]]
    entries: list[Facts] = []
    for index, facts in zip(listed, score.images, strict=False):
        found = score.confident_outcomes[index]
        errors = [(kind.key, *rest, n) for (kind, *rest), n in Counter(found.errors()).items()]
        entry = {key: facts[key] for key in ("file", "unreadable") if key in facts}
        entries.append(entry | {"counts": errors, "tallies": _counts_by_class(found)})
    wanted = most_wanted([entry["counts"] for entry in entries], _MOST_PICTURES)
    side = min(_LARGEST_SIDE, round(_PICTURE_SIDE * (_MOST_PICTURES / max(1, len(wanted))) ** 0.5))
    jobs = {position: partial(_whole_picture, score, listed[position], side) for position in wanted}
    _add_pictures(entries, jobs, _PICTURE_BYTES, "Drawing the worst images", progress)
    return entries


def _suspect_entries(score: DetailedScore, progress: ProgressReporter) -> list[Facts]:
    listed = score.ranked_suspects[:_MOST_SUSPECTS]
    entries: list[Facts] = [
        {
            **{key: facts[key] for key in ("file", "suspicion", "edit")},
            "counts": [(one.kind, one.class_id, (one.detection or one).class_id, 1)],
            "score": one.detection and round(one.detection.score, 4),
            "hasFile": bool(facts["label_file"]),
        }
        for one, facts in zip(listed, score.suspects, strict=False)
    ]
    wanted = most_wanted([entry["counts"] for entry in entries], _MOST_CLOSE_UPS)
    jobs = {position: partial(_close_up, score, listed[position]) for position in wanted}
    _add_pictures(entries, jobs, _CLOSE_UP_BYTES, "Drawing the suspects", progress)
    return entries


def _add_pictures(
    entries: list[Facts],
    jobs: Mapping[int, Callable[[], Facts]],
    most_bytes: int,
    title: str,
    progress: ProgressReporter,
) -> None:
    """Runs the jobs in order until their pictures fill `most_bytes`. Each is keyed by its entry."""

    def run(job: Callable[[], Facts]) -> Facts | None:
        try:
            return job()
        except DarknetError:  # an unreadable image is listed without a picture
            return None

    with (
        progress(title, len(jobs)) as advance,
        closing(prefetched_map(run, jobs.values(), _THREADS)) as pictures,
    ):
        for position, picture in zip(jobs, pictures, strict=True):
            entries[position]["picture"] = picture
            most_bytes -= len(json.dumps(picture))
            if most_bytes < 0:
                return
            advance()


def _whole_picture(score: DetailedScore, index: int, side: int) -> Facts:
    """An image with its boxes. Each is a row of four corners, a class, an outcome and a score.

    A detection then has the class of the truth that it is aimed at. A truth's score is that of its
    correct detection, even if that is under the threshold.
    """
    found, down_to_faint = score.confident_outcomes[index], score.outcomes[index]
    is_correct = down_to_faint.kinds == Outcome.CORRECT.value
    best_scores = np.zeros(len(found.truths))
    best_scores[down_to_faint.targets[is_correct]] = down_to_faint.scores[is_correct]
    truths = found.truth_classes, found.truth_kinds, best_scores
    labelled = np.append(found.truth_classes, -1)[found.targets]
    detections = found.classes, found.kinds, found.scores, labelled
    return {
        **_picture(score.results[index].file, WHOLE, side),
        "truths": _rows(boxes_in_view(found.truths[:, :CLASS], WHOLE), *truths),
        "detections": _rows(boxes_in_view(found.boxes, WHOLE), *detections),
    }


def _close_up(score: DetailedScore, suspect: Suspect) -> Facts:
    """A suspect's surroundings, with the corners of its boxes and of the other labels in view."""
    image = score.results[suspect.image]
    assert image.size
    boxes = np.array([suspect.box, suspect.detection.box if suspect.detection else suspect.box])
    view = close_up(boxes, image.size)
    label, detection = _rows(boxes_in_view(boxes, view))
    others = image.truths[(image.truths[:, :CLASS] != suspect.box).any(axis=1)]
    corners = boxes_in_view(others[:, :CLASS], view)
    is_in_view = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return {
        **_picture(image.file, view, _CLOSE_UP_SIDE),
        "label": label,
        "detection": detection,
        "others": _rows(corners[is_in_view], others[is_in_view, CLASS]),
    }


def _picture(file: str, view: Floats, side: int) -> Facts:
    address, (width, height) = embedded_picture(decode_image(file).pixels, view, side)
    return {"src": address, "width": width, "height": height}


def _rows(*columns: ArrayLike) -> list[list[float]]:
    return np.column_stack(columns).astype(float).round(4).tolist()
