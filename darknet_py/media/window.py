"""Shows a picture where there is a screen."""

import os
import sys
from contextlib import suppress

import cv2

from darknet_py.media.images import Pixels

_LARGEST_SIDE = 1000


def show(title: str, picture: Pixels) -> None:
    """Returns once a key is pressed or the window is closed."""
    # Without a display OpenCV aborts the process instead of raising.
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        return
    height, width = picture.shape[:2]
    shrink = max(1, height / _LARGEST_SIDE, width / _LARGEST_SIDE)
    with suppress(cv2.error):  # the headless build has no windows
        cv2.namedWindow(title, cv2.WINDOW_NORMAL)
        cv2.resizeWindow(title, round(width / shrink), round(height / shrink))
        cv2.imshow(title, picture[..., ::-1])
        while cv2.waitKey(100) < 0 and cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE):
            pass
        cv2.destroyAllWindows()
