"""Finds the same class in two lists of names, such as a model's and a newer dataset's."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from darknet_py.errors import excerpt

# Darknet's list of COCO's classes has VOC's words for these.
_COCO_SYNONYMS = {
    "motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv",
}  # fmt: skip


def matching_classes(names: Sequence[str], others: Sequence[str]) -> dict[int, int]:
    """For the number of each class in `names` that `others` has too, its number there.

    Case and the gaps between words do not count. Every letter does, as nothing tells a corrected
    slip from a boat that has become a goat. A list of mere numbers says nothing about its classes,
    so it agrees with any other.
    """
    if are_numbers(names) or are_numbers(others):
        return {number: number for number in range(min(len(names), len(others)))}
    matches: dict[int, int] = {}
    forms: tuple[Callable[[str], str], ...] = (str, _plain)
    for form in forms:
        taken, free = set(matches.values()), dict[str, list[int]]()
        for number in reversed(range(len(others))):
            if number not in taken:
                free.setdefault(form(others[number]), []).append(number)
        for number, name in enumerate(names):
            if number not in matches and free.get(form(name)):
                matches[number] = free[form(name)].pop()
    return matches


def same_classes(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether the two lists have the same classes in the same order."""
    unmoved = {number: number for number in range(len(names))}
    return len(names) == len(others) and matching_classes(names, others) == unmoved


def is_renaming(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether `others` could be new names for the same classes: none that both have has moved."""
    moves = (old != new for old, new in matching_classes(names, others).items())
    return len(names) == len(others) and not any(moves)


def are_numbers(names: Sequence[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names))


def distinct_names(names: Sequence[str], form: Callable[[str], str] = str) -> list[str]:
    """A name that is empty, or whose `form` several classes share, gets its class's number."""
    distinct = list(names)
    while True:
        uses = Counter(map(form, distinct))
        unclear = [c for c, name in enumerate(distinct) if not name or uses[form(name)] > 1]
        if not unclear:
            return distinct
        for class_id in unclear:
            distinct[class_id] += f"#{class_id}"


def some_names(names: Sequence[str]) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - 5} more" if names[5:] else ""
    return ", ".join(map(excerpt, names[:5])) + more


def _plain(name: str) -> str:
    """A gap between two digits stays, or size 1-2 would be size 12."""
    spaced = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", name)
    plain = re.sub(r"(?<!\d) | (?!\d)", "", spaced).casefold()
    return _COCO_SYNONYMS.get(plain, plain)
