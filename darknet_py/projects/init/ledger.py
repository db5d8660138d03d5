"""The ledger: every image and every box of a dataset, each with exactly one fate."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from darknet_py.datasets.fates import IN_USE, Fate
from darknet_py.datasets.reading import Inventory
from darknet_py.datasets.writers.unreviewed import HOW_TO_ACCEPT
from darknet_py.errors import counted, warn
from darknet_py.projects.init.labels import PlannedLabels

# Leaving these out may not be what the user wants, so each gets a warning with its remedy.
_WARNINGS = {
    Fate.COPY: "with a copy in another split, as that would flatter the score",
    Fate.UNLISTED: "that the dataset's own lists lack; -unlisted add takes them, and "
    "-unlisted skip ends this warning",
    Fate.OTHER_FORMAT: "with only Darknet labels; -names FILE names their classes and takes them",
    Fate.UNREADABLE: "that it cannot decode; replace or convert them",
    Fate.SHARED_LABELS: "whose label file is also that of a different picture; rename the one "
    "that the file does not describe",
    Fate.BAD_NAME: "whose name has a line break or is not UTF-8; rename them",
    Fate.ROTATED: "whose annotation has the width and the height the other way round; restore the "
    "files that were labelled, or if only that size is wrong, add -exif upright",
    Fate.MISSING: "that it cannot find; restore them, or delete their labels",
    Fate.NO_OUTLINE: "given only as a mask; export the dataset in a format that has boxes",
    Fate.NO_CLASS: "without a class; give each a class",
}


class Row(NamedTuple):
    """The totals of one fate."""

    images: int = 0
    boxes: int = 0
    example: str = ""  # the first image that it concerns


def ledger_of(
    dataset: Inventory, fates: Mapping[Path, Fate], labels: Mapping[Path, PlannedLabels]
) -> dict[Fate, Row]:
    """An image that is left out takes all its boxes with it."""
    rows = dict.fromkeys(Fate, Row())

    def add(fate: Fate, images: int, boxes: int, example: str) -> None:
        row = rows[fate]
        rows[fate] = Row(row.images + images, row.boxes + boxes, row.example or example)

    for one in dataset.images:
        fate, own = fates[one.path], labels[one.path]
        add(fate, 1, len(own.truths), one.name)
        for reason, count in (+own.left_out).items():
            add(reason if fate in IN_USE else fate, 0, count, one.name)
    for source, name, boxes in dataset.missing:
        add(Fate.MISSING, 1, boxes, f"{name}, named in {source.name}" if name else source.name)
    return {fate: row for fate, row in rows.items() if row.images or row.boxes}


def warn_of_unreviewed(unfit: Mapping[Path, Fate], fates: Mapping[Path, Fate]) -> None:
    if images := [path for path, why in unfit.items() if why is Fate.UNREVIEWED]:
        training = sum(fates[path] is Fate.TRAIN for path in images)
        cause = f"unreviewed labels in {counted(len(images), 'image')}, such as this one"
        warn(f"{cause}: {training} will train and none validate; {HOW_TO_ACCEPT}", images[0])


def warn_of_losses(ledger: Mapping[Fate, Row], chosen: Collection[Fate], root: Path) -> None:
    """`chosen` are the fates that the user has asked for."""
    for fate, (images, boxes, example) in ledger.items():
        if fate in _WARNINGS and fate not in chosen:
            count = counted(images, "image") if images else counted(boxes, "box")
            warn(f"init leaves out {count} {_WARNINGS[fate]} (such as {example})", root)
