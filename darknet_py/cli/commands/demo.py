"""`detector demo`: detects in a video, a stream, a camera or a list of images."""

import glob
import re
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import cv2

from darknet_py.cli.output.darknet_text import demo_lines, json_frame
from darknet_py.cli.output.json_array import json_array
from darknet_py.cli.output.terminal import clear_screen, complain, say
from darknet_py.cli.project import load_project
from darknet_py.detections import annotate
from darknet_py.files.outputs import FRAMES_JSON, MARKED_PICTURE, Outputs
from darknet_py.infer.stream import FrameDetector, FrameResult, still_images
from darknet_py.media.images import as_pixels, encode_jpeg, image_size, read_image, write_image
from darknet_py.media.serving import JsonBroadcast, MjpegBroadcast
from darknet_py.media.video.frames import Frame, VideoSource
from darknet_py.media.video.live import StreamLost
from darknet_py.media.video.sources import open_video, require_pyav
from darknet_py.media.video.stills import ImageSequence, RepeatedFrame
from darknet_py.media.window import Window

_MJPEG_QUALITY = 40
_AVERAGED_SECONDS = 3


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    thresh = project.threshold()
    predictor = project.predictor()
    detector = FrameDetector(predictor, project.names, thresh, arguments.track, arguments.line)
    source = _open_source(arguments, detector.is_tracking)
    _claim_outputs(arguments, [*project.files, *source.files()])
    stop = threading.Event()
    # An error that is no output's fault is raised only once the outputs are finished and kept.
    ending: Exception | None = None
    with ExitStack() as stack:
        sinks = _Sinks(arguments, project.names, source, stack)
        if arguments.time_limit_sec:
            timer = threading.Timer(arguments.time_limit_sec, stop.set)
            stack.callback(timer.cancel)
            timer.start()
        results = detector.in_video(source, stop)
        stack.enter_context(closing(results))
        meter = _FpsMeter()
        try:
            for frame_id, (frame, result) in enumerate(results, 1):
                sinks.add(frame_id, frame, result)
                lines = _object_lines(result, project.names, arguments.ext_output)
                ending = _print_frame(["Objects:", "", *lines, "", meter.line()])
                if ending or sinks.window.is_dismissed():
                    break
        except StreamLost as error:
            ending = error
    if ending:
        raise ending
    return 0


def _object_lines(result: FrameResult, names: Sequence[str], positions: bool) -> list[str]:
    """Darknet's line for each box. Tracking adds its id at the end, and the counts below."""
    lines = list(demo_lines(result.found, names, result.size, positions))
    if not result.tracks:
        return lines
    ids, counts = result.tracks
    lines = [f"{line}\ttrack_id: {track_id}" for line, track_id in zip(lines, ids, strict=True)]
    return [*lines, "", *counts.summary()]


def _as_json(frame_id: int, frame: Frame, result: FrameResult, names: Sequence[str]) -> str:
    ids = fields = None
    if result.tracks:
        ids = result.tracks.ids.tolist()
        fields = {"time": round(result.time, 6), "counts": result.tracks.counts.to_dict()}
    return json_frame(frame_id, result.found, names, frame.file, ids, fields)


def _print_frame(lines: list[str]) -> OSError | None:
    """Returns the error if the terminal or the pipe has been closed."""
    try:
        clear_screen()
        say("\n".join(lines))
    except OSError as error:
        return error
    return None


def _open_source(arguments: Namespace, is_tracking: bool) -> VideoSource:
    video: str | int = arguments.c if arguments.video is None else arguments.video
    if isinstance(video, str) and re.fullmatch("[0-9]{1,3}", video) and not Path(video).exists():
        video = int(video)  # a camera's number
    images = still_images(video, as_frames=is_tracking)
    source = ImageSequence(images, str(video)) if images else open_video(video, arguments.insecure)
    return RepeatedFrame(source) if arguments.benchmark else source


def _claim_outputs(arguments: Namespace, inputs: list[Path]) -> None:
    outputs = Outputs(inputs, arguments.overwrite)
    if arguments.out_filename:
        require_pyav()
        from darknet_py.media.video.writer import VIDEO_OUTPUT

        outputs.claim(arguments.out_filename, VIDEO_OUTPUT)
    if arguments.json_file_output:
        outputs.claim(arguments.json_file_output, FRAMES_JSON)
    if arguments.prefix:
        outputs.claim(_picture_path(arguments.prefix, 1), MARKED_PICTURE)
        for earlier in glob.iglob(f"{glob.escape(arguments.prefix)}_{'[0-9]' * 8}.jpg"):  # noqa: PTH207
            outputs.claim(earlier, MARKED_PICTURE)


def _picture_path(prefix: str, frame_id: int) -> Path:
    return Path(f"{prefix}_{frame_id:08}.jpg")


class _Sinks:
    """The files, servers and window to which the flags send each frame's boxes and picture."""

    def __init__(
        self, arguments: Namespace, names: Sequence[str], source: VideoSource, stack: ExitStack
    ) -> None:
        self._arguments, self._names, self._pixel_aspect = arguments, names, source.pixel_aspect
        self._json = self._mjpeg = self._video = None
        if arguments.json_port >= 0:
            self._json = JsonBroadcast(arguments.host, arguments.json_port)
            complain("JSON stream", stack.enter_context(closing(self._json)).url)
        if arguments.mjpeg_port >= 0:
            self._mjpeg = MjpegBroadcast(arguments.host, arguments.mjpeg_port)
            complain("MJPEG stream", stack.enter_context(closing(self._mjpeg)).url)
        self._append_json = stack.enter_context(json_array(arguments.json_file_output))
        if arguments.out_filename:
            from darknet_py.media.video.writer import VideoWriter

            self._video = stack.enter_context(closing(VideoWriter(arguments.out_filename, source)))
        self.window = stack.enter_context(closing(Window("Demo")))
        is_hidden = arguments.dont_show or arguments.prefix or arguments.benchmark
        self._shows = sys.stdout.isatty() and not is_hidden

    def add(self, frame_id: int, frame: Frame, result: FrameResult) -> None:
        arguments = self._arguments
        if arguments.json_file_output or self._json:
            objects = _as_json(frame_id, frame, result, self._names)
            self._append_json(objects)
            if self._json:
                self._json.publish(objects.encode())

        mjpeg = self._mjpeg if self._mjpeg and self._mjpeg.has_clients else None
        shows = self._shows and self.window.can_show and (frame_id - 1) % (arguments.s + 1) == 0
        if not (mjpeg or self._video or arguments.prefix or shows):
            return
        picture = read_image(frame.pixels)
        if not (arguments.dontdraw_bbox or arguments.benchmark):
            found = result.detections(self._names)
            picture = annotate(picture, found, captions=not arguments.no_captions)
        if self._video:
            self._video.write(picture, frame.start, frame.duration)
        if self._pixel_aspect != 1:  # only a video can state the shape of its pixels
            width, height = image_size(picture)
            picture = as_pixels(cv2.resize(picture, (round(width * self._pixel_aspect), height)))
        if mjpeg:
            mjpeg.publish(encode_jpeg(picture, _MJPEG_QUALITY))
        if arguments.prefix:
            write_image(_picture_path(arguments.prefix, frame_id), picture)
        if shows:
            self.window.show(picture)


class _FpsMeter:
    """Measures frames a second for Darknet's FPS line: smoothed, and over the last few seconds."""

    def __init__(self) -> None:
        self._previous: float | None = None
        self._frames_in_period = 0
        self._period_start = self._seconds_per_frame = self._average = 0.0

    def line(self) -> str:
        now = time.perf_counter()
        if self._previous is None:  # the first frame's time includes compiling the network
            self._previous = self._period_start = now
            return "FPS:0.0 \t AVG_FPS:0.0"
        taken, self._previous = now - self._previous, now
        self._seconds_per_frame = 0.9 * (self._seconds_per_frame or taken) + 0.1 * taken
        self._frames_in_period += 1
        if now - self._period_start >= _AVERAGED_SECONDS:
            self._average = self._frames_in_period / (now - self._period_start)
            self._period_start, self._frames_in_period = now, 0
        return f"FPS:{1 / self._seconds_per_frame:.1f} \t AVG_FPS:{self._average:.1f}"
