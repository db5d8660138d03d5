"""Prints to the terminal. Control characters in a user's text, such as a path, are escaped."""

import errno
import os
import re
import sys
from typing import TextIO

SIGPIPE = 13  # the signal module lacks it on Windows

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def say(text: str, end: str = "\n") -> None:
    """Print a line on stdout. Raises BrokenPipeError if its reader has gone."""
    try:
        print(printable(text), end=end, flush=True)
    except OSError as error:
        if error.errno == errno.EINVAL:  # Windows' word for it
            raise BrokenPipeError from error
        raise


def clear_screen() -> None:
    if sys.stdout.isatty():
        print("\x1b[H\x1b[J", end="")


def discard_output(stream: TextIO | None = None) -> None:
    """Send stdout, or `stream`, nowhere: once its reader has gone, every write to it would fail."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, (stream or sys.stdout).fileno())
    os.close(nowhere)


def complain(kind: str, text: object) -> None:
    """Print `kind: text` on stderr."""
    print(printable(f"{kind}: {text}"), file=sys.stderr, flush=True)
