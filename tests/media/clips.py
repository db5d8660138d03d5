"""Makes and inspects small videos. PyAV is imported late, as the package does."""

import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np

from darknet_py.media.video.sources import open_video

_TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8), (64, 48))


def moving(count):
    return [np.roll(_TEXTURE, number, axis=1) for number in range(count)]


def make_clip(path, frames, rate=25, times=None, codec="mpeg4", sound_seconds=0, **options):
    """`frames` are BGR. `times` gives their starts in seconds, for a variable rate."""
    import av

    rate = Fraction(rate).limit_denominator(500)
    tick = Fraction(1, 1000) if times else 1 / rate
    with av.open(str(Path(path).absolute()), "w") as container:
        stream = container.add_stream(codec, rate, {"g": "12", "threads": "1", **options})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.time_base = tick
        sound = container.add_stream("aac", 8000, layout="mono") if sound_seconds else None
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame.pts, frame.time_base = round(times[number] / tick) if times else number, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if sound:
            silence = np.zeros((1, round(8000 * sound_seconds)), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux(sound.encode(frame) + sound.encode(None))
    return Path(path)


def read_frames(source):
    return list(open_video(source).frames(threading.Event()))


def seconds_of(path):
    """The length that a player shows."""
    import av

    with av.open(str(path)) as container:
        return container.duration / 1e6


def packet_places(path):
    """The first byte and the size of each of the video's packets."""
    import av

    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@contextmanager
def mjpeg_camera(frames_by_connection, silent_seconds=0):
    """A network camera. Each connection gets that many frames, then silence, and is dropped.

    It answers 503 where the number is 0, and after the last.
    """
    counts, picture = iter(frames_by_connection), cv2.imencode(".jpg", _TEXTURE)[1].tobytes()
    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            count = next(counts, 0)
            self.send_response_only(200 if count else 503)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for _ in range(count):
                    self.wfile.write(header.encode() + picture + b"\r\n")
                    time.sleep(0.01)
            time.sleep(silent_seconds)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/video"
        finally:
            server.shutdown()
