"""The cfg keys that a search varies."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from darknet_py.cfg.plan import Plan
from darknet_py.cfg.sections import ALIASES
from darknet_py.errors import DarknetError, Place

_PAPERS = ("net.learning_rate=0.0001:0.02", "net.momentum=0.8:0.98")
_PAPERS_FOR_HEADS = ("iou_thresh=0.1:1.0", "iou_normalizer=0.01:1.0")


class Gene(NamedTuple):
    key: str  # SECTION.KEY
    choices: tuple[str, ...]  # or else a range
    low: float = 0
    high: float = 0
    is_whole: bool = False

    def draw(self, trial: Any) -> Any:
        if self.choices:
            return trial.suggest_categorical(self.key, self.choices)
        is_wide = self.high >= 10 * self.low > 0
        if self.is_whole:
            return trial.suggest_int(self.key, int(self.low), int(self.high), log=is_wide)
        return trial.suggest_float(self.key, self.low, self.high, log=is_wide)

    def value_in(self, plan: Plan) -> Any:
        """The allowed value that is nearest to the cfg's own."""
        own = _own_value(plan, self.key)
        if self.choices:
            return next(
                (
                    x
                    for x in self.choices
                    if _own_value(plan.with_keys([f"{self.key}={x}"]), self.key) == own
                ),
                self.choices[0],
            )
        nearest = min(max(own, self.low), self.high)
        return int(nearest) if self.is_whole else nearest


def genes_for(plan: Plan, named: Sequence[str]) -> list[Gene]:
    """The paper's four, and the `named`: KEY=LOW:HIGH, KEY=A,B,C, or KEY= to hold one still."""
    kinds = {head.section.name for head in plan.heads} - {"region"}
    texts = [*_PAPERS, *(f"{kind}.{text}" for kind in sorted(kinds) for text in _PAPERS_FOR_HEADS)]
    by_key = {text.partition("=")[0].lower(): text for text in (*texts, *named)}
    return [_gene(plan, text) for text in by_key.values() if not text.endswith("=")]


def _gene(plan: Plan, text: str) -> Gene:
    place, match = Place(f"-vary {text}"), re.fullmatch(r"(\w+\.\w+)=(.+)", text.lower())
    if not match:
        raise DarknetError("write SECTION.KEY=LOW:HIGH or SECTION.KEY=A,B,C", place)
    key, values = match[1], tuple(re.split("[:,]", match[2]))
    own = [_own_value(plan.with_keys([f"{key}={value}"]), key) for value in values]
    if ":" not in text:
        return Gene(key, values)
    if len(own) != 2 or not all(isinstance(x, int | float) for x in own) or own[0] >= own[1]:
        raise DarknetError("a range is two rising numbers; part other values by commas", place)
    return Gene(key, (), own[0], own[1], isinstance(own[0], int))


def _own_value(plan: Plan, key: str) -> Any:
    target, name = key.split(".")
    sections = enumerate((plan.net, *plan.layers), -1)
    options = [
        x for index, x in sections if ALIASES.get(target, target) in (x.section.name, str(index))
    ]
    if not hasattr(options[-1], name):
        raise DarknetError(f"{key} changes nothing here, so it cannot be searched")
    return getattr(options[-1], name)
