"""Keeps a camera or a live stream going through dropped connections."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing

from darknet_py.errors import DarknetError, warn
from darknet_py.media.video.frames import Frame, VideoSource

RECONNECT_SECONDS = 30.0
_RETRY_PAUSE_SECONDS = 0.5


class StreamLost(DarknetError):
    """A live source has dropped and has not come back."""


class LiveSource(VideoSource):
    """A live source that reconnects. Frames are timed by their arrival."""

    is_live = True

    def __init__(self, connected: VideoSource, connect: Callable[[], VideoSource]) -> None:
        self._connected, self._connect = connected, connect
        self.name, self.rate = connected.name, connected.rate
        self.pixel_aspect = connected.pixel_aspect

    def frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        source: VideoSource | None = self._connected
        began = None
        while source:
            with closing(source.frames(stop)) as frames:
                for frame in frames:
                    # Many streams have no time stamps, and others start anew on each connection.
                    now = time.perf_counter()
                    began = began or now
                    yield frame._replace(start=now - began)
            source = None if stop.is_set() else self._reconnect(stop)

    def _reconnect(self, stop: threading.Event) -> VideoSource | None:
        """None if there is nothing more to read."""
        dropped, clock = time.monotonic(), time.strftime("%H:%M:%S")
        warn(f"it dropped at {clock}; reconnecting for up to {RECONNECT_SECONDS:g} s", self.name)
        while not stop.wait(_RETRY_PAUSE_SECONDS):
            try:
                source = self._connect()
            except DarknetError as error:
                if time.monotonic() - dropped < RECONNECT_SECONDS:
                    continue
                cause = f"it dropped and has not come back in {RECONNECT_SECONDS:g} s"
                raise StreamLost(f"{cause}; {error.cause}", self.name) from None
            if not source.is_live:  # a broadcast that is over is often offered as a recording
                warn("the broadcast has ended", self.name)
                return None
            gap = time.monotonic() - dropped
            warn(f"reconnected; {gap:.1f} s from {clock} on are missing", self.name)
            return source
        return None
