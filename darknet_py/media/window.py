"""Shows pictures in a window, if there is a screen.

The window has a process of its own, because Qt ends the whole process where the display is gone.
"""

import os
import sys
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import cv2

from darknet_py.errors import warn
from darknet_py.media.images import Pixels
from darknet_py.processes.spawn import exit_with_parent, spawn

_LARGEST_SIDE = 1000
_ESCAPE = 27
_POLL_SECONDS = 0.01


class Window:
    """An OpenCV window. Where none can be shown, as with a headless OpenCV, it does nothing."""

    def __init__(self, title: str) -> None:
        self._title = title
        self.can_show = sys.platform != "linux" or bool(os.environ.get("DISPLAY"))
        self._process: BaseProcess | None = None

    def show(self, picture: Pixels) -> None:
        if self.can_show and not self._process:
            self._pipe, theirs = Pipe()
            with theirs:
                self._process = spawn(_run_window, self._title, theirs, daemon=True)
        if self.can_show:
            with suppress(OSError):  # `_next_key` finds out why
                self._pipe.send(picture)

    def is_dismissed(self) -> bool:
        """Whether the user has pressed Esc or closed it."""
        return _ESCAPE in iter(lambda: self._next_key(0), None)

    def wait_for_key(self) -> None:
        while self._process and self._next_key(0.1) is None:
            pass

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _next_key(self, seconds: float) -> int | None:
        try:
            return self._pipe.recv() if self._process and self._pipe.poll(seconds) else None
        except (EOFError, OSError):
            warn("no window can be shown, so this goes on without one; -dont_show asks for none")
            self.can_show = False
            self.close()
            return None


def _run_window(title: str, pipe: Connection) -> None:
    """Shows the pictures that come, and sends back each key. Closing the window counts as Esc."""
    exit_with_parent()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Qt's advice, to reinstall, would mislead
    picture = pipe.recv()
    height, width = picture.shape[:2]
    shrink = max(1, height / _LARGEST_SIDE, width / _LARGEST_SIDE)
    cv2.namedWindow(title, cv2.WINDOW_NORMAL)
    cv2.resizeWindow(title, round(width / shrink), round(height / shrink))
    cv2.imshow(title, picture[..., ::-1])
    while True:
        key = cv2.waitKey(1)
        if _is_closed(title):
            pipe.send(_ESCAPE)
            return
        if key >= 0:
            pipe.send(key)
        if pipe.poll(_POLL_SECONDS):
            cv2.imshow(title, pipe.recv()[..., ::-1])


def _is_closed(title: str) -> bool:
    try:
        return not cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE)
    except cv2.error:
        return True
