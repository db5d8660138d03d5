"""Which split a name such as `val2017`, `obj_Test_data` or `instances_train` stands for."""

import re
from collections import defaultdict
from collections.abc import Iterable

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval", "trainvalno"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "minival", "eval"), "valid"),
    **dict.fromkeys(("evaluation", "validating", "dev"), "valid"),
    **dict.fromkeys(("test", "tests", "testing", "testdev", "holdout"), "test"),
}
# Words that say nothing of what the images show.
_FILLER = (
    "images?|imgs?|pics?|pictures?|photos?|frames?|data|datasets?|sets?|subsets?|splits?|dir|"
    "folder|files?|lists?|obj|labels?|ann|annos?|annots?|annotations?|instances|coco|voc|yolo|"
    "xmls?|json|txt|jpe?g|png|det|k"
)
_JOINED = re.compile("(.*?)(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(.*)")
_WORD = re.compile(f"(?:{_FILLER})?({'|'.join(_SPLITS)})(?:{_FILLER})?")


def _parse(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split of the last word that has one, and the words that are neither that nor filler."""
    split, rest = None, []
    for word in re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        if match := _WORD.fullmatch(word):
            is_test_dev = split == "test" and match[1] == "dev"
            split = split if is_test_dev else _SPLITS[match[1]]
        elif not re.fullmatch(_FILLER, word):
            rest.append(word)
    return split, tuple(rest)


def split_in(name: str) -> str | None:
    """For the name of a list or an annotation file, where any such word counts."""
    return _parse(name)[0]


def plain_split(name: str) -> str | None:
    """The split of a name that says nothing else: `test_images`, but not `test_tubes`."""
    split, rest = _parse(name)
    return None if rest else split


def splits_of_siblings(names: Iterable[str]) -> dict[str, str]:
    """The splits of the folders in one folder.

    `covid_test` is a split only beside `covid_train`, or beside `train` if there is no `test`.
    """
    parsed = [(name, *_parse(name)) for name in names]
    joined = joined_splits(name for name, split, _ in parsed if not split)
    splits_by_rest = defaultdict(set)
    for _, split, rest in parsed:
        if split:
            splits_by_rest[rest].add(split)
    plain = splits_by_rest[()]
    return joined | {
        name: split
        for name, split, rest in parsed
        if split and (not rest or len(splits_by_rest[rest]) > 1 or (plain and split not in plain))
    }


def joined_splits(names: Iterable[str]) -> dict[str, str]:
    """The splits of names that differ only in a split's word: `balltrain` and `balltest`.

    One such name alone says nothing, or `contest` and `festival` would be splits.
    """
    by_rest: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _JOINED.fullmatch(name.lower()):
            by_rest[match[1], match[3]][name] = _SPLITS[match[2]]
    families = (own for own in by_rest.values() if {"train"} < set(own.values()))
    return {name: split for own in families for name, split in own.items()}
