"""Writes a JSON array element by element, in Darknet's layout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path

from darknet_py.files.io import atomic_write


@contextmanager
def json_array(path: Path | None) -> Iterator[Callable[[str], object]]:
    """Yields a function that appends one element, given as JSON text. Without a path it is idle.

    Ctrl-C or a closed pipe keeps what was appended; an error keeps the file that was there before.
    """
    if not path:
        yield lambda _: None
        return
    interrupt: BaseException | None = None
    separators = chain([""], repeat(", \n"))
    with atomic_write(path) as file:
        file.write(b"[\n")
        try:
            yield lambda element: file.write((next(separators) + element).encode())
        except (KeyboardInterrupt, BrokenPipeError) as error:
            interrupt = error
        file.write(b"\n]\n")
    if interrupt:
        raise interrupt
