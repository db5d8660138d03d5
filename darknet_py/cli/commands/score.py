"""`detector map` and `detector recall`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from darknet_py.cli.output.darknet_text import map_text
from darknet_py.cli.output.terminal import say
from darknet_py.cli.project import Project, load_project
from darknet_py.data.dataset import load_dataset
from darknet_py.evaluate.coco import coco_scorer
from darknet_py.evaluate.confusion import Confusion
from darknet_py.evaluate.mean_ap import Criteria, Score
from darknet_py.evaluate.recall import running_recall
from darknet_py.evaluate.report.files import ReportFiles
from darknet_py.evaluate.report.score import DetailedScore, evaluate_in_detail
from darknet_py.evaluate.validation import load_validation_set
from darknet_py.files.outputs import PICTURE, Outputs
from darknet_py.files.paths import locate
from darknet_py.progress import progress_bar


def mean_ap(arguments: Namespace) -> int:
    project = load_project(arguments)
    names = project.names
    validation = load_validation_set(project.data, len(names), source=arguments.valid)
    images = validation.dataset.images
    criteria = Criteria(arguments.iou_thresh, arguments.thresh.resolved(names), arguments.points)
    plots = _plot_paths(project, images) if arguments.plots else []
    confusion = Confusion(criteria) if plots else None
    annotations, exif = locate(arguments.coco) if arguments.coco else None, arguments.exif
    coco = None if arguments.coco is None else coco_scorer(annotations, images, names, exif)
    inputs = [*project.files, annotations]
    files = ReportFiles(
        arguments.report, arguments.out, validation.dataset, inputs, arguments.overwrite
    )

    predictor = project.predictor()
    score = evaluate_in_detail(
        predictor, validation, criteria, names, coco, confusion, progress_bar
    )
    try:
        say(map_text(score, names))
        if not arguments.valid and "valid" not in project.data.entries:
            say(f"\n these are the training images, as {project.data.path} has no line valid=")
        _say_what_empty_classes_cost(score)
        _say_best_threshold(score)
        if score.coco_report:
            say(f"\n{score.coco_report}")
    finally:  # the files are written even if the reader of a pipe has gone
        if confusion:
            _save_plots(plots, score, confusion, names)
        saved = [*plots, *files.write(score, arguments.weights, progress_bar)]
    for path in saved:
        say(f"Saved {path}")
    return 0


def recall(arguments: Namespace) -> int:
    project = load_project(arguments)
    predictor = project.predictor()
    dataset = load_dataset(arguments.valid or project.data.valid, len(project.names))
    for total in running_recall(predictor, dataset):
        truths = max(1, total.truths)
        print(
            f"{total.images - 1:5} {total.found:5} {total.truths:5}\t"
            f"RPs/Img: {total.proposals / total.images:.2f}\tIOU: {total.iou_sum / truths:.2%}\t"
            f"Recall:{total.found / truths:.2%}",
            file=sys.stderr,  # as Darknet does
        )
    return 0


def _say_what_empty_classes_cost(score: Score) -> None:
    labelled, classes = np.count_nonzero(score.truths), len(score.class_ids)
    if 0 < labelled < classes:
        is_one = classes - labelled == 1
        verbs = "has no labelled box and counts" if is_one else "have no labelled box and count"
        others = "the other has" if labelled == 1 else f"the other {labelled} average"
        say(
            f"\n {classes - labelled} of {classes} classes {verbs} as 0, "
            f"which costs {100 * (score.labelled_mean_ap - score.mean_ap):.2f} points: "
            f"{others} {score.labelled_mean_ap:.2%}"
        )


def _say_best_threshold(score: DetailedScore) -> None:
    """Worded so that no pattern which matches one of Darknet's lines matches this one too."""
    if not (best := score.thresholds["best"]):
        return
    thresh, f1 = f"{best['threshold']:.2f}", f"{best['f1']:.2f}"
    say(
        f"\n best threshold: -thresh {thresh} gives F1 {f1} "
        f"(P {best['precision']:.2f}, R {best['recall']:.2f})"
    )
    if (darknets := f"{score.scorer.f1_at(best['threshold']):.2f}") != f1:
        say(
            f" at {thresh} Darknet's lines above say {darknets}, "
            "because they count some correct detections as false"
        )
    if len(score.class_ids) > 1 and (by_class := score.class_thresholds):
        say(f" best for each class: {by_class.flag}")


def _plot_paths(project: Project, images: Sequence[str]) -> list[Path]:
    folder, outputs = project.data.folder("results"), Outputs(chain(project.files, images))
    return [
        outputs.claim(folder / f"{project.plan.name}_{name}.png", PICTURE)
        for name in ("precision_recall", "confusion")
    ]


def _save_plots(paths: list[Path], score: Score, confusion: Confusion, names: list[str]) -> None:
    # These import matplotlib, which is slow.
    from darknet_py.evaluate.plots import confusion_figure, precision_recall_figure
    from darknet_py.media.figures import write_png

    figures = precision_recall_figure(score, names), confusion_figure(confusion, names)
    for path, figure in zip(paths, figures, strict=True):
        write_png(path, figure)
