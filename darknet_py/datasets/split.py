"""The second stage of `init`: puts each usable image in train or valid, or leaves it out.

Three rules hold, the strongest first: a test image never trains, copies of an image are never in
both splits, and an image keeps the split that it had. Only the user's edit of a list beats them.
Not even that lets an image validate whose labels are unreviewed, or that the model has learnt.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.datasets.fates import IN_USE, SPLITS, Fate
from darknet_py.datasets.lookalikes import families
from darknet_py.datasets.reading import Choices, DatasetImage, Inventory
from darknet_py.datasets.split_names import plain_split
from darknet_py.datasets.writers.unreviewed import HOW_TO_ACCEPT, unreviewed
from darknet_py.errors import DarknetError, counted, warn

_VALID_SHARE = 0.2
_TEST = frozenset(["test"])

Group = list[DatasetImage]  # images that must not be parted
Stated = dict[Path, frozenset[str]]  # the splits that the dataset gives each image


class Placement(NamedTuple):
    """Where an image is."""

    fate: Fate = Fate.MISSING
    split: str = ""  # "train" or "valid": the list that it is in, or was in last
    is_by_hand: bool = False  # the user has put it there


class EarlierSplits(NamedTuple):
    """The earlier splits."""

    placements: Mapping[Path, Placement]
    pictures: Mapping[str, str]  # the split that each picture had, even if it is gone
    is_first: bool  # there has been none

    def of(self, image: DatasetImage) -> Placement:
        return self.placements.get(image.path, Placement())


class DatasetSplit(NamedTuple):
    """Where every image is now."""

    placements: dict[Path, Placement]
    explanation: str  # how that was chosen, for the user


def unfit_to_validate(images: Sequence[DatasetImage], trained_on: Set[str]) -> dict[Path, Fate]:
    """The images that would flatter the score. `trained_on` has the digests of learnt files."""
    learnt = {one.picture for one in images if one.file_digest in trained_on}
    predicted = unreviewed(one.label_file for one in images if one.label_file)
    unfit = {one.path: Fate.TRAINED_ON for one in images if one.picture in learnt}
    return unfit | {one.path: Fate.UNREVIEWED for one in images if one.label_file in predicted}


def split_dataset(
    dataset: Inventory,
    history: EarlierSplits,
    unfit: Mapping[Path, Fate],
    choices: Choices,
    seed: int,
) -> DatasetSplit:
    """An `unfit` image trains if it is free to. If it belongs in valid, it is left out."""
    stated, remarks = _stated_splits(dataset.images, choices.split)
    fates = _settled_fates(dataset, history, stated, choices)
    usable = [one for one in dataset.images if one.path not in fates]
    wanted, more = _wanted_splits(usable, history, stated)
    remarks += more

    fates |= _kept_from_training(dataset.images, fates, history, stated, wanted)
    copies = defaultdict(list)
    for one in (one for one in usable if one.path not in fates):
        copies[one.picture].append(one)
    groups = list(copies.values())
    for group in groups:
        fates |= _fates_of_copies(group, history, wanted)
    if any(group[0].path not in fates for group in groups):
        fates |= _draw(groups, fates, unfit, seed)
        remarks.append(f"a fifth is drawn to validate, with -seed {seed}")
    fates |= {path: why for path, why in unfit.items() if fates[path] is Fate.VALID}

    if kept := sum(bool(history.of(one).split) and fates[one.path] in IN_USE for one in usable):
        remarks.append(f"the earlier split is kept for {counted(kept, 'image')}")
    _warn_of_test_images([one for one in usable if fates[one.path] is Fate.TEST], history)
    placements = {}
    for one in dataset.images:
        fate, before = fates[one.path], history.of(one)
        split = fate.value if fate in IN_USE else before.split
        placements[one.path] = Placement(fate, split, before.is_by_hand)
    return DatasetSplit(placements, "; ".join(remarks))


def _stated_splits(images: Sequence[DatasetImage], choice: str | None) -> tuple[Stated, list[str]]:
    """By the lists, else the annotation files, else the folders. Also says which of them served."""
    stated, origins = {}, Counter[str]()
    for one in images:
        by_folder = {one.folder_split} - {None} if choice in (None, "folders") else set()
        by_file = one.annotated_in if choice in (None, "lists") else frozenset()
        splits = one.listed_in or by_file or frozenset(map(str, by_folder))
        if splits and not one.left_out:
            implied = "the folders' names" if splits == by_folder else "the annotation files"
            origins["the lists" if one.listed_in else implied] += 1
        is_test = "test" in splits or (choice is None and one.is_marked_as_test)
        # Darknet's guide validates on the test images, and that is no leak.
        stated[one.path] = _TEST if is_test and "valid" not in splits else splits
    if choice is None and not any(stated.values()):
        by_name = {one.path: plain_split(one.path.stem) for one in images}
        if {"train"} < set(filter(None, by_name.values())):
            stated = {x: frozenset([split] if split else []) for x, split in by_name.items()}
            origins["the images' names"] += 1
    return stated, [f"by {' and '.join(origins)}"] if origins else []


def _settled_fates(
    dataset: Inventory, history: EarlierSplits, stated: Stated, choices: Choices
) -> dict[Path, Fate]:
    """The images that stay out of train and valid, whatever becomes of the others."""
    fates, listed_splits = {}, {one.split for one in dataset.lists if one.images}
    for one in dataset.images:
        before, splits = history.of(one), stated[one.path]
        # An image that the lists omit was left out on purpose, unless it is newer than the first
        # split. But there may be no list for its own split, as for valid/ beside train.txt.
        has_no_list = splits == _TEST or (splits and splits.isdisjoint(listed_splits))
        is_omitted = "train" in listed_splits and not (one.listed_in or has_no_list)
        was_there_at_first = before.fate is Fate.UNLISTED or history.is_first
        # A test image that has been renamed is no longer listed, but still must not train.
        has_lost_its_mark = not splits and choices.split is None
        if before.fate is Fate.TEST and (before.is_by_hand or has_lost_its_mark):
            fates[one.path] = Fate.TEST
        elif one.left_out and not (one.left_out is Fate.TEST and before.is_by_hand):
            fates[one.path] = one.left_out
        elif before.fate is Fate.REMOVED:
            fates[one.path] = Fate.REMOVED
        elif is_omitted and was_there_at_first and choices.unlisted != "add":
            fates[one.path] = Fate.UNLISTED
    return fates


def _wanted_splits(
    images: Group, history: EarlierSplits, stated: Stated
) -> tuple[dict[Path, str], list[str]]:
    """Each image's split if it is new and has no copy, or empty text for a draw. Also remarks."""

    def pictures(split: str) -> set[str]:
        return {one.picture for one in images if split in stated[one.path]}

    trained = pictures("train") | {one.picture for one in images if not stated[one.path]}
    valid, test, remarks = pictures("valid"), pictures("test"), []
    if trained and trained <= valid:
        remarks.append("the dataset validates on its training images, which init does not")
        valid -= trained
    elif not trained:
        valid = set()  # with nothing else to train on, the valid images are split anew
    # Test images validate only if no others do, in this run or from an earlier one.
    has_other_valid = any(history.of(x).split == "valid" and x.picture not in test for x in images)
    tests_validate = test and trained and not (valid or has_other_valid)
    if tests_validate:
        remarks.append("the test images validate, as no others do")

    def wanted(one: DatasetImage) -> str:
        if stated[one.path] == _TEST:
            return "valid" if tests_validate else "test"
        if "valid" in stated[one.path] and one.picture in valid:
            return "valid"
        # A new copy of an earlier image follows it, unless the dataset says otherwise.
        earlier = "" if stated[one.path] else history.pictures.get(one.picture, "")
        return earlier or ("train" if valid or tests_validate else "")

    return {one.path: wanted(one) for one in images}, remarks


def _kept_from_training(
    images: Sequence[DatasetImage],
    settled: Mapping[Path, Fate],
    history: EarlierSplits,
    stated: Stated,
    wanted: Mapping[Path, str],
) -> dict[Path, Fate]:
    """The first rule: the test images, and their copies, that would otherwise train."""
    marked = (x for x in images if stated[x.path] == _TEST or settled.get(x.path) is Fate.TEST)
    tests = {one.picture for one in marked}
    fates = {}
    for one in (x for x in images if x.picture in tests and x.path not in settled):
        before = history.of(one)
        if (before.split or wanted[one.path]) != "valid" and not before.is_by_hand:
            fates[one.path] = Fate.TEST if stated[one.path] == _TEST else Fate.COPY
    return fates


def _fates_of_copies(
    group: Group, history: EarlierSplits, wanted: dict[Path, str]
) -> dict[Path, Fate]:
    """The second and third rules: one split wins, and the copies in the other are left out.

    Empty if a draw must decide.
    """
    placed = [history.of(one) for one in group]
    by_hand = {before.split for before in placed if before.is_by_hand}
    earlier = {history.pictures.get(group[0].picture), *(before.split for before in placed)}
    new = {wanted[one.path] for one in group}
    # Among earlier copies train wins, as a network may have learnt them. Among new ones valid
    # wins, which keeps the dataset's valid set whole.
    ranked = [x for splits in (by_hand, earlier) for x in ("train", "valid") if x in splits]
    ranked += [split for split in ("valid", "train") if split in new]
    fates = {}
    for one, before in zip(group, placed, strict=True) if ranked else ():
        own = before.split or wanted[one.path] or ranked[0]
        fates[one.path] = SPLITS[own] if own == ranked[0] or before.is_by_hand else Fate.COPY
    return fates


def _draw(
    groups: list[Group], fates: Mapping[Path, Fate], unfit: Collection[Path], seed: int
) -> dict[Path, Fate]:
    """Splits the groups that have no fate at random, until a fifth of all images validates.

    Images that look alike stay together, and follow one of them that has a split already.
    """
    firsts = families([x[0].path for x in groups], [x[0].thumbnail for x in groups])
    firsts = firsts if len(set(firsts)) > 1 else list(range(len(groups)))
    members = [(first, x.path) for first, group in zip(firsts, groups, strict=True) for x in group]
    of_family = {first: fates[path] for first, path in members if fates.get(path) in IN_USE}
    of_family = {first: Fate.TRAIN for first, path in members if path in unfit} | of_family
    sizes = Counter(first for first, _ in members if first not in of_family)
    known = Counter(fates.get(path) or of_family.get(first) for first, path in members)
    held = known[Fate.VALID]
    target = max(1, round(_VALID_SHARE * (len(members) - known[Fate.COPY])))
    drawn = np.random.default_rng(seed).permutation(list(sizes)).tolist()
    for first in drawn:
        is_valid = held + sizes[first] <= target
        held += sizes[first] if is_valid else 0
        of_family[first] = Fate.VALID if is_valid else Fate.TRAIN
    if drawn and not held:  # valid must not be empty
        of_family[min(drawn, key=sizes.__getitem__)] = Fate.VALID
    return {path: of_family[first] for first, path in members if path not in fates}


def _warn_of_test_images(tests: Group, history: EarlierSplits) -> None:
    if listed := [x for x in tests if "train" in x.listed_in or history.of(x).fate is Fate.TRAIN]:
        cause = f"init leaves out {counted(len(listed), 'test image')} that a train list holds"
        remedy = "if they are no test images, add -split lists or -split random"
        warn(f"{cause}, such as this one; {remedy}", listed[0].path)


def require_both_splits(split: DatasetSplit, unfit: Mapping[Path, Fate], root: Path) -> None:
    counts = Counter(one.fate for one in split.placements.values())
    if not counts[Fate.TRAIN] and (counts[Fate.TEST] or counts[Fate.COPY]):
        cause = "all its images are test images or copies of them, so none can train"
        raise DarknetError(f"{cause}; to split them anew, add -split random", root)
    if not counts[Fate.VALID] and Fate.UNREVIEWED in unfit.values():
        raise DarknetError(
            f"no image can validate, as unreviewed labels never do; {HOW_TO_ACCEPT}", root
        )
    if not counts[Fate.VALID] and unfit:
        cause = "no image can validate, as the starting model has trained on them"
        raise DarknetError(f"{cause}; add images that it has not seen", root)
    if not (counts[Fate.TRAIN] and counts[Fate.VALID]):
        usable = counts[Fate.TRAIN] + counts[Fate.VALID]
        cause = "a project needs two different pictures, one to train on and one to validate"
        found = f"it has {counted(usable, 'usable image')}" + (", all copies of one" * (usable > 1))
        others = [f"{x.value}: {counts[x]}" for x in Fate if counts[x] and x not in IN_USE]
        raise DarknetError("; ".join([cause, found, *others]), root)
