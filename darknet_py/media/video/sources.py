"""Opens whatever a user names as a video."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath
from darknet_py.files.paths import locate
from darknet_py.media.video.cameras import open_camera, open_pipeline
from darknet_py.media.video.frames import VideoSource
from darknet_py.media.video.live import LiveSource


def open_video(source: StrPath | int, insecure: bool = False) -> VideoSource:
    """Open a file, a series such as frame_%04d.jpg, a URL, a camera or a GStreamer pipeline.

    `insecure` accepts any TLS certificate.
    """
    connect = _connector(source, insecure)
    video = connect()
    return LiveSource(video, connect) if video.is_live else video


def require_pyav() -> None:
    """Raise our own error where a user has removed PyAV, as some do for its wheels' licence."""
    try:
        import av  # noqa: F401
    except ImportError as error:
        raise DarknetError(f"videos need PyAV ({error}); run: pip install av") from None


def _connector(source: StrPath | int, insecure: bool) -> Callable[[], VideoSource]:
    """A function that opens the source, and can open it again after a drop."""
    if isinstance(source, int):
        return partial(open_camera, source)
    text = os.fspath(source)
    path = locate(text)
    exists = os.path.exists(path)  # noqa: PTH110
    # A password may hold an exclamation mark, so a pipeline must start with an element's name.
    if not exists and re.match(r"\s*[\w-]+(\s.*)?!\s*\w", text, re.DOTALL):
        return partial(open_pipeline, text, _without_secrets(text))
    if exists and Path(path).is_char_device():
        return partial(open_camera, path)

    require_pyav()
    from darknet_py.media.video.decoder import DecodedVideo

    if not exists and "://" in text:
        return partial(DecodedVideo, text, _without_secrets(text), insecure)
    return partial(DecodedVideo, path, str(path))


def _without_secrets(address: str) -> str:
    """A camera's address often holds its password, or a token after the question mark."""
    return re.sub(r"(?<=://).*(?=@)|(?<=[?]).*|(?<=-pw=)\S+|(?<=password=)\S+", "***", address)
