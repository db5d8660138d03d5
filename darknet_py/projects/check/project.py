"""The steps of `check`. Each goes on with whatever the earlier ones could read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_py.cfg.data_file import MAX_CLASSES, DataFile, load_data_file, read_class_map
from darknet_py.cfg.lint import extensions, warn_of_doubtful_lines
from darknet_py.cfg.plan import Plan
from darknet_py.data.anchors import anchors_in_use, box_sizes
from darknet_py.data.classified import load_classified
from darknet_py.data.dataset import Dataset, scan_labels
from darknet_py.data.labels import CLASS
from darknet_py.data.lists import read_image_list
from darknet_py.data.tiles import as_trained
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.errors import DarknetError, recoverable, warn
from darknet_py.files.io import require_writable
from darknet_py.files.outputs import PICTURE, Outputs
from darknet_py.media.figures import write_png
from darknet_py.media.images import write_image
from darknet_py.progress import ProgressReporter, no_progress
from darknet_py.projects.check.anchor_plot import anchors_figure
from darknet_py.projects.check.boxes import check_anchor_fit, check_crowding, check_sizes
from darknet_py.projects.check.findings import CheckResult, SplitCounts
from darknet_py.projects.check.images import DistinctImages, check_images, check_overlap
from darknet_py.projects.check.sample_sheet import sample_sheet
from darknet_py.projects.unlisted import warn_of_unlisted_images
from darknet_py.train.preflight import require_nothing_frozen, require_trainable
from darknet_py.weights.format import read_weights
from darknet_py.weights.model import load_network


def check_project(
    data_path: Path,
    cfg_path: Path,
    weights: Path | None = None,
    overrides: Sequence[str] = (),
    fingerprints: Fingerprints | None = None,
    progress: ProgressReporter = no_progress,
) -> CheckResult:
    """Raises nothing for a fault of the project. Saves two pictures in its results folder."""
    result, plan, data = CheckResult(), None, None
    with result.step("cfg"):
        plan = load_network(cfg_path, overrides)
        result.add("note", "cfg", *extensions(plan))
        require_trainable(plan)
        for head in plan.heads:
            read_class_map(head)
        warn_of_doubtful_lines(plan)
    if plan and weights:
        with result.step("weights"):
            _check_weights(result, plan, weights)
    with result.step("data"):
        data = load_data_file(data_path)
        _check_data_file(result, data, plan)
    if data:
        _ListChecker(result, data, plan, fingerprints or Fingerprints(), progress).check()
    # Two steps can meet the same fault.
    result.findings = list({one._replace(topic=""): one for one in result.findings}.values())
    return result


def _check_weights(result: CheckResult, plan: Plan, path: Path) -> None:
    weights = read_weights(path, plan)
    done, total = plan.net.iterations_done(weights.seen), plan.net.max_batches
    if weights.trained_classes:
        text = f"it fits classes={weights.trained_classes}, so training takes all but its outputs"
    elif weights.missing:
        text = f"it fills the first {weights.missing[0].index} of {len(plan.layers)} layers"
    else:
        text = f"it fills every layer, and is at iteration {done}"
        if not plan.net.auto_anchor:  # or training finds the weights' anchors again
            with recoverable():
                weights.require_anchors(plan)
    if not result.count("error"):  # or the cfg's mistake would be put down to the weights
        result.add("note", "weights", DarknetError(text, path))
    starts_anew = weights.trained_classes or (plan.net.keep_boxes and plan.net.policy == "sgdr")
    if done >= total > 0 and not starts_anew:
        warn(f"it is past max_batches={total}; to train it, add -clear", path)
    require_nothing_frozen(plan, weights.missing)


def _check_data_file(result: CheckResult, data: DataFile, plan: Plan | None) -> None:
    with recoverable():
        if "names" in data.entries:
            result.names = data.names()
        if plan:
            result.names = data.class_names(plan)
    with recoverable():
        if plan and data.count("classes", plan.classes) != plan.classes:
            cause = f"the cfg has classes={plan.classes}, and it decides; make this line agree"
            warn(cause, data.entries["classes"].place)
    for key in ("saveweights", "savelast", "top"):
        with recoverable():
            data.count(key, 1)
    backup = data.folder("backup").absolute()
    nearest = next(folder for folder in (backup, *backup.parents) if folder.exists())
    try:
        require_writable(nearest)
    except OSError:
        cause = "checkpoints cannot be written here; set another backup="
        raise DarknetError(cause, nearest) from None


@dataclass
class _ListChecker:
    """Checks the train and valid lists, their images and their labels."""

    result: CheckResult
    data: DataFile
    plan: Plan | None  # None if the cfg cannot be read
    fingerprints: Fingerprints
    progress: ProgressReporter

    def check(self) -> None:
        result, distinct = self.result, {}
        for split in ("train", "valid"):
            with result.step(split):
                if split == "valid" and split not in self.data.entries:
                    warn(
                        "with no line valid=, scores are those of the training images",
                        self.data.path,
                    )
                else:
                    distinct[split] = self._check_split(split, self.data.existing(split))
        if len(distinct) == 2:
            check_overlap(result, distinct["train"], distinct["valid"], self.data.valid)
        if "train" in result.splits and (self.plan is None or self.plan.heads):
            with result.step("unlisted images"):
                warn_of_unlisted_images(self.data)

    def _check_split(self, split: str, source: Path) -> DistinctImages:
        result, plan = self.result, self.plan
        if plan and not plan.heads:
            classified = load_classified(source, self.data.class_labels(plan))
            self._count(split, source, len(classified), classified.classes, plan.classes)
            absent = {path for path in classified.images if not os.path.isfile(path)}  # noqa: PTH113
            return check_images(result, source, classified.images, absent, self.fingerprints)

        classes = plan.classes if plan else len(result.names)  # 0 if neither can be read
        found = scan_labels(source, read_image_list(source), classes or MAX_CLASSES, self.progress)
        dataset, absent = found.dataset, set(map(str, found.absent))
        distinct = check_images(result, source, dataset.images, absent, self.fingerprints)
        result.add("error" if found.has_wrong_format else "warning", "bad labels", *found.errors)
        result.add("warning", "doubtful boxes", *found.doubtful)
        with recoverable():
            if distinct:
                found.require_labels()
        if found.label_files:
            cause = "it is missing, so its image counts as empty; if that is right, make it empty"
            result.add(
                "warning", "missing labels", *(DarknetError(cause, x) for x in found.unlabelled)
            )
            self._count(split, source, len(dataset), dataset.all_truths[:, CLASS], classes)
        if plan and split == "train" and distinct:
            with recoverable():
                self._check_against_network(plan, dataset)
        return distinct

    def _count(
        self, split: str, source: Path, images: int, ids: NDArray[Any], classes: int
    ) -> None:
        counts, names = np.bincount(ids.astype(int), minlength=classes).tolist(), self.result.names
        self.result.splits[split] = SplitCounts(images, counts)
        if empty := [names[c] if c < len(names) else str(c) for c, n in enumerate(counts) if not n]:
            effect = "they cannot be learnt" if split == "train" else "each scores 0"
            listed = ", ".join(empty[:8]) + (", ..." if empty[8:] else "")
            warn(f"classes without an example: {listed}; {effect} until some are added", source)

    def _check_against_network(self, plan: Plan, dataset: Dataset) -> None:
        folder = self.data.folder("results")
        outputs = Outputs(chain(self.data.files, dataset.images))
        sheet = outputs.claim(folder / f"{plan.name}_samples.jpg", PICTURE)
        chart = outputs.claim(folder / f"{plan.name}_anchors.png", PICTURE)
        names = [*self.result.names, *map(str, range(len(self.result.names), plan.classes))]
        samples = as_trained(dataset, plan.net)
        write_image(sheet, sample_sheet(samples, names[: plan.classes]))
        self.result.pictures.append(str(sheet))
        for head in plan.heads:
            head.check_anchors()
        check_sizes(self.result, plan, dataset)
        check_crowding(plan, samples)
        if plan.heads[-1].anchor_sizes and len(sizes := box_sizes(samples, plan)):
            check_anchor_fit(self.result, plan, sizes)
            write_png(chart, anchors_figure(sizes, anchors_in_use(plan)))
            self.result.pictures.append(str(chart))
