"""A list's image files: whether they are there, whether they decode, and which are the same."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from darknet_py.data.dataset import TOLERATED_SHARE
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.errors import DarknetError
from darknet_py.projects.check.findings import CheckResult

DistinctImages = dict[str, str]  # the path of each, under a key that its copies share


def check_images(
    result: CheckResult,
    source: Path,
    images: Sequence[str],
    absent: Collection[str],
    fingerprints: Fingerprints,
) -> DistinctImages:
    """Images are the same if their pixels are, or without decoding if their paths are."""
    present = [path for path in images if path not in absent]
    distinct, damaged, flawed = {}, [], []
    if fingerprints.decodes:
        for path, (_, digest, problem, _) in zip(present, fingerprints.of(present), strict=True):
            if not digest:
                damaged.append(DarknetError(f"{problem}; replace it or take it off the list", path))
                continue
            distinct[digest] = path
            flawed += [DarknetError(problem, path)] if problem else []
    else:
        distinct = {os.path.abspath(path): path for path in present}  # noqa: PTH100
    is_common = len(images) - len(present) + len(damaged) > TOLERATED_SHARE * len(images)
    missing = _with_remedies([path for path in images if path in absent], source)
    result.add("error" if is_common else "warning", "missing images", *missing)
    result.add("error" if is_common else "warning", "unreadable images", *damaged)
    result.add("warning", "flawed images", *flawed)
    return distinct


def check_overlap(
    result: CheckResult, train: DistinctImages, valid: DistinctImages, source: Path
) -> None:
    """`source` is the valid list."""
    leaks = [(path, train[key]) for key, path in valid.items() if key in train]
    if len(leaks) == len(valid) > 1:
        cause = f"all its {len(valid)} images are in the train list too, which flatters the score"
        remedy = "keep some apart to validate on"
        result.add("warning", "images in both lists", DarknetError(f"{cause}; {remedy}", source))
        return
    for path, copy in leaks:
        other_name = "" if path == copy else f" as {copy}"
        cause = f"{path} is in the train list too{other_name}, which flatters the score"
        result.add(
            "warning", "images in both lists", DarknetError(f"{cause}; take it off one", source)
        )


def _with_remedies(absent: list[str], source: Path) -> list[DarknetError]:
    """A project from another machine has its images somewhere beside the list."""
    wanted, found = {Path(path).name for path in absent}, {}
    for folder, _, names in os.walk(source.parent) if absent else ():
        found.update(dict.fromkeys(wanted.intersection(names), folder))
        if len(found) == len(wanted):
            break

    def remedy(name: str) -> str:
        if name in found:
            return f"a file of that name lies in {found[name]}, so correct the list"
        return "restore it or take it off the list"

    return [DarknetError(f"{x} is not found; {remedy(Path(x).name)}", source) for x in absent]
