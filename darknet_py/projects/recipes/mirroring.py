"""Tells from the classes' names whether a mirrored image would have wrong labels."""

import re
from collections.abc import Sequence

from darknet_py.cfg.class_names import are_numbers

# A mirror turns a match of the first pattern into one of the second. Words are parted by spaces.
_OPPOSITES = (
    ("left", "right"), (r"\bl\b", r"\br\b"), (r"\blh\b", r"\brh\b"), (r"\blt\b", r"\brt\b"),
    ("west", "east"), (r"\bport\b", "starboard"),
    (r"(anti|counter) ?clockwise", "clockwise"), (r"\b[ac]cw\b", r"\bcw\b"),
    ("link(s|e[mnrs]?)", "recht(s|e[mnrs]?)"), ("gauche", "droite?"),
    ("izquierd[ao]|esquerd[ao]", "derech[ao]|direit[ao]"), ("sinistr[ao]", "destr[ao]"),
    (r"\blew", r"\bpraw"), ("лев", "прав"), ("左", "右"), ("좌|왼", "우|오른"), ("←", "→"),
)  # fmt: skip
_ALPHABET = 10  # so many classes of one character are letters and digits


def sided_class(names: Sequence[str]) -> str | None:
    """A class that a mirror would turn into another, or into the opposite of itself."""
    by_words = {_words(name): name for name in names}
    for one, other in _OPPOSITES:
        sides = {re.sub(other, "*", x) for x in by_words if re.search(other, x)}
        for words, name in by_words.items():
            if re.search(one, words) and re.sub(one, "*", words) in sides:
                return name
    # Even without its opposite among the classes, a mirrored left turn is no left turn.
    sided = [name for words, name in by_words.items() if {"left", "right"} & {*words.split()}]
    characters = [name for name in names if len(name) == 1 and name.isascii()]
    is_text = len(characters) >= _ALPHABET and not are_numbers(names)
    return next(iter(sided + characters * is_text), None)


def _words(name: str) -> str:
    """turnLeft, Turn-Left and TURN_LEFT all become "turn left"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\D)(?=\d)", " ", name)
    return " ".join(re.split(r"[\s_.,:/()-]+", parted.casefold())).strip()
