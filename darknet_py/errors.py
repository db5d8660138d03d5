"""Problems with a user's input, worded for that user."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from os import PathLike
from typing import NamedTuple


class Place(NamedTuple):
    """A file, or a command-line argument, and the line in it where there is one."""

    source: str | PathLike[str]
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else str(self.source)


Where = Place | str | PathLike[str] | None


class DarknetError(Exception):
    """Something the user can put right. Reads as `file:line: cause and remedy`.

    Code that treats one kind of problem apart goes by its `code`, never by its words.
    """

    def __init__(self, cause: str, where: Where = None, code: str = "") -> None:
        super().__init__(cause, where)
        self.cause = cause
        self.where = where
        self.code = code

    def __str__(self) -> str:
        return self.cause if self.where is None else f"{self.where}: {self.cause}"


class Diverged(DarknetError):
    """Training has stopped giving finite numbers."""


class DarknetWarning(UserWarning):
    """Something doubtful that does not stop the work."""


def warn(cause: str, where: Where = None, code: str = "") -> None:
    warnings.warn(DarknetWarning(DarknetError(cause, where, code)), stacklevel=2)


@contextmanager
def as_warning() -> Iterator[None]:
    """An error in this block ends only the block. A log or a picture is no reason to lose a run."""
    try:
        yield
    except DarknetError as error:
        warn(error.cause, error.where)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silences ours, and no other library's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DarknetWarning)
        yield


_collected: ContextVar[list[DarknetError] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting() -> Iterator[list[DarknetError]]:
    """Inside, recoverable errors are listed instead of raised, so that one pass finds them all."""
    errors: list[DarknetError] = []
    token = _collected.set(errors)
    try:
        yield errors
    finally:
        _collected.reset(token)


@contextmanager
def recoverable() -> Iterator[None]:
    """Inside `collecting`, an error in this block is listed and the code after it still runs."""
    try:
        yield
    except DarknetError as error:
        if (errors := _collected.get()) is None:
            raise
        errors.append(error)


def raise_or_collect(cause: str, where: Where = None) -> None:
    """Raise this error, or inside `collecting` add it to the list and go on."""
    with recoverable():
        raise DarknetError(cause, where)


_is_from_python: ContextVar[bool] = ContextVar("is_from_python", default=False)


@contextmanager
def naming_arguments() -> Iterator[None]:
    """Inside, messages name the arguments of Python's interface in place of the commands' flags."""
    token = _is_from_python.set(True)
    try:
        yield
    finally:
        _is_from_python.reset(token)


def option(flag: str, argument: str) -> str:
    """What a message calls an option, such as "-clear" or "clear=True"."""
    return argument if _is_from_python.get() else flag


def suggestion(word: str, known: Iterable[str], form: str = "{}") -> str:
    """The end of a message about an unknown `word`: the nearest known one, if any is near."""
    nearest = get_close_matches(word, sorted(known), n=1)
    return f"; did you mean {form.format(nearest[0])}?" if nearest else ""


def excerpt(text: str, length: int = 60) -> str:
    """A user's text in quotes, cut to fit in a message."""
    return f"'{text}'" if len(text) <= length else f"'{text[:length]}...'"


def counted(count: int, noun: str) -> str:
    """Such as "1 image" and "2 boxes"."""
    ending = "" if count == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{count} {noun}{ending}"


def first_line(error: BaseException) -> str:
    """Another library's error, short enough for one of our messages."""
    # torch wraps a compiler's error in one that only says that compiling failed.
    lines = [line for line in str(error).splitlines() if line.strip() and not line.endswith(":")]
    return f"{type(error).__name__}: {''.join(lines[:1])[:200]}"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` says so, in the words of Python, torch, CUDA or one of the runtimes."""
    signs = ("out of memory", "allocate memory", "not enough memory", "insufficient memory",
             "bad_alloc", "alloc_failed")  # fmt: skip
    if isinstance(error, DarknetError):
        return False
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)
