"""The images that a command is given: on its line, or one after another on standard input."""

import io
import os
import stat
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darknet_py.cli.output.terminal import say
from darknet_py.data.faults import BAD_FILES, log_faults
from darknet_py.data.lists import LIST_SUFFIXES, MAX_LIST_BYTES, expand_images, read_image_list
from darknet_py.datasets.writers.class_list import CLASS_LIST
from darknet_py.datasets.writers.cvat_archive import CVAT_ARCHIVE
from darknet_py.datasets.writers.unreviewed import NOTE_SUFFIX
from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import NOT_UTF8
from darknet_py.files.paths import locate
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.pipeline import Processed, Result, run_in_order
from darknet_py.media.images import IMAGE_SUFFIXES, DecodedImage, Pixels, decode_image

_STDIN = "standard input"
_PROMPT = "Enter Image Path: "
_MAX_LINE = 2**16
_FEW = 10  # more images than this on one line come from a pattern that the shell has expanded


class NamedImage(NamedTuple):
    """An image that the user named. It need not exist."""

    text: str  # the path as the user wrote it, since scripts look for it in the output
    path: Path


class InputImages:
    """The images of the arguments, or without any those named on standard input."""

    def __init__(self, given: Sequence[str]) -> None:
        self._prompts = not given
        self.unreadable: list[Path] = []
        self.lists = [locate(text) for text in given if _is_list(text)]
        # A pipe or a terminal is read line by line: its writer may wait for each answer.
        self.is_streamed = not given and not _stdin_is_a_file()
        lines = () if self.is_streamed else _without_labels(given) or _stdin_lines()
        self._groups = [_expand(text, allow_list=bool(given)) for text in lines]
        are_named = [one.text for group in self._groups for one in group] == list(given)
        self.is_single = len(given) == 1 and are_named
        self.is_batch = len(given) > _FEW or (bool(given) and not are_named)

    @property
    def known(self) -> list[NamedImage]:
        """All of the images, or none if they are streamed."""
        return [image for group in self._groups for image in group]

    def __iter__(self) -> Iterator[NamedImage]:
        groups = map(_expand, _stdin_lines()) if self.is_streamed else self._groups
        for group in _prompting(groups) if self._prompts else groups:
            yield from group

    def process(
        self,
        engine: Engine,
        run: Callable[[list[Pixels]], Sequence[Result]],
        before_reading: Callable[[NamedImage], NamedImage] = lambda image: image,
    ) -> Generator[tuple[NamedImage, Processed[Result] | DarknetError], None, None]:
        """Each image with what `run` makes of it. Only streamed images go to `before_reading`.

        An image that cannot be read is an error if it is the only one. Among several it comes with
        that error, and is added to bad.list when the generator closes.
        """

        def read(image: NamedImage) -> DecodedImage:
            return decode_image(image.path, engine.plan.net.channels)

        images = map(before_reading, self) if self.is_streamed else self.known
        results = run_in_order(engine, images, read, run, ahead=not self.is_streamed)
        # Iterating over `self` prints Darknet's prompts, which must not run ahead of the results.
        in_step = (one for _, one in zip(self, results, strict=True))
        try:
            for image, done in results if self.is_streamed else in_step:
                if isinstance(done, DarknetError):
                    if self.is_single:
                        raise done
                    self.unreadable.append(image.path)
                elif done.image.flaw:
                    warn(done.image.flaw, image.path)
                yield image, done
        finally:
            results.close()
            if self.unreadable:  # once for all, because each addition to the log reads all of it
                log_faults(BAD_FILES, self.unreadable)


def _is_list(text: str) -> bool:
    return text.lower().endswith(LIST_SUFFIXES) and os.path.isfile(locate(text))  # noqa: PTH113


def _expand(text: str, allow_list: bool = False) -> list[NamedImage]:
    if allow_list and _is_list(text):
        return [NamedImage(str(path), path) for path in read_image_list(locate(text))]
    return [NamedImage(one, locate(one)) for one in expand_images(text)]


def _without_labels(given: Sequence[str]) -> list[str]:
    """The shell turns `photos/*` into the images and their label files, which are not lists."""
    stems = {
        text.rpartition(".")[0] for text in given if Path(text).suffix.lower() in IMAGE_SUFFIXES
    }
    labels = {f"{stem}.txt" for stem in stems}.intersection(given)
    if labels:
        warn(f"label files among the images are passed over: {len(labels)}, such as {min(labels)}")
    # -save_labels leaves these, and the next run must not trip over them.
    others = {x for x in given if stems and Path(x).name in (CLASS_LIST, CVAT_ARCHIVE.name)}
    others.update(x for x in given if stems and x.endswith(NOTE_SUFFIX))
    return [text for text in given if text not in labels and text not in others]


def _stdin_is_a_file() -> bool:
    with suppress(OSError):
        status = os.fstat(sys.stdin.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size > MAX_LIST_BYTES:
            raise DarknetError(f"over the limit of {MAX_LIST_BYTES >> 20} MB for a list", _STDIN)
        return stat.S_ISREG(status.st_mode)
    return False


def _stdin_lines() -> Iterator[str]:
    """The lines that are not blank, read as UTF-8 whatever the locale."""
    has_bytes = isinstance(sys.stdin, io.TextIOWrapper)
    stream = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig") if has_bytes else sys.stdin
    try:
        while line := stream.readline(_MAX_LINE):
            if "\0" in line:
                raise DarknetError(NOT_UTF8, _STDIN)
            if len(line) == _MAX_LINE:
                raise DarknetError("a line is too long for a path; give one on each line", _STDIN)
            if line.strip():
                yield line.strip()
    except UnicodeDecodeError:
        raise DarknetError(NOT_UTF8, _STDIN) from None
    finally:
        if isinstance(stream, io.TextIOWrapper) and not stream.closed:
            stream.detach()  # or it would close the calling program's stdin


def _prompting(groups: Iterable[list[NamedImage]]) -> Iterator[list[NamedImage]]:
    """Darknet prompts even when it reads a list, and scripts split its output at the prompt."""
    say(_PROMPT, end="")
    for group in groups:
        yield group
        say(_PROMPT, end="")
    say("")
