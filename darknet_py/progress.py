"""How long work on many items reports its progress, without printing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[], None]  # to call after each item
Counting = Callable[[str, int], AbstractContextManager[Advance]]  # given a title and the total


def silently(title: str, total: int) -> AbstractContextManager[Advance]:
    return nullcontext(lambda: None)
