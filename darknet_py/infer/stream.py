"""Detection in a video. Reading, the network and the caller's own work run at the same time."""

import math
import os
import re
import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from io import IOBase
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2

from darknet_py.boxes.scored import ScoredBoxes, for_classes
from darknet_py.cfg.class_thresholds import Threshold, lowest
from darknet_py.data.lists import LIST_SUFFIXES, expand_images, read_image_list
from darknet_py.detections import Detections, shown
from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath
from darknet_py.files.paths import locate
from darknet_py.infer.pipeline import run_in_order
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.video_engine import for_video
from darknet_py.media.images import (
    IMAGE_SUFFIXES,
    DecodedImage,
    ImageSource,
    Pixels,
    Size,
    as_pixels,
    decode_source,
    image_size,
    read_image,
    source_name,
)
from darknet_py.media.sources import GivenImage, rereadable
from darknet_py.media.unreadable import ImageFaults
from darknet_py.media.video.frames import DEFAULT_RATE, Frame, VideoSource
from darknet_py.media.video.sources import open_video
from darknet_py.processes.threads import in_background
from darknet_py.tracking.counting import Tracks
from darknet_py.tracking.lines import GivenLines, Line, parse_lines

if TYPE_CHECKING:
    from darknet_py.tracking.tracker import Tracker

# A video, a camera's number, a folder, a pattern, a list file, or the caller's own frames.
StreamSource = StrPath | int | Iterable[GivenImage]

# A box between this score and the user's threshold is not shown, but may carry a track on.
_FAINT_THRESH = 0.1


class FrameResult(NamedTuple):
    """What was found in one frame, in Darknet's form."""

    number: int  # from 1; a frame that was skipped leaves a gap
    time: float  # seconds since the first frame
    size: Size
    found: ScoredBoxes
    tracks: Tracks | None

    def detections(self, names: Sequence[str], source: ImageSource | None = None) -> Detections:
        ids, counts = self.tracks or (None, None)
        found = Detections.from_scored(self.found, *self.size, names, source, ids)
        return replace(found, frame_number=self.number, time=self.time, counts=counts)


class FrameDetector:
    """Finds the objects in the frames of one video, and tracks them if it is asked to."""

    def __init__(
        self,
        predictor: Predictor,
        names: Sequence[str],
        thresh: Threshold,
        track: bool = False,
        lines: GivenLines = (),
    ) -> None:
        """`lines` are those whose crossings are counted. They turn `track` on."""
        self._predictor, self._names, self._thresh = predictor, names, thresh
        parsed = parse_lines(lines)
        self._tracker = _new_tracker(names, parsed) if track or parsed else None

    @property
    def is_tracking(self) -> bool:
        return self._tracker is not None

    def in_video(
        self, source: VideoSource, stop: threading.Event | None = None
    ) -> Generator[tuple[Frame, FrameResult], None, None]:
        """Each frame with its result, until the end or until `stop` is set.

        Frames of a live source are dropped where the network or the caller cannot keep up. The
        tracker sees every frame that the network does, however slow the caller is.
        """
        stop, failures = stop or threading.Event(), []
        predictor = self._predictor_for(is_video=not source.is_stills)

        def detected() -> Generator[tuple[Frame, FrameResult], None, None]:
            frames = in_background(_numbered(source.frames(stop)), stop, only_latest=source.is_live)
            run, ahead = partial(self._boxes, predictor), not source.is_live
            each = run_in_order(
                predictor.engine, frames, self._read_frame, run, ahead, lambda x: x[1].pixels.nbytes
            )
            with closing(frames), closing(each):
                try:
                    for (number, frame), done in each:
                        if isinstance(done, DarknetError):
                            raise done
                        yield frame, self._result(number, frame.start, frame.pixels, *done.result)
                except Exception as error:
                    # Closing `frames` sets `stop`, after which the caller takes nothing more from
                    # this thread. So the error has to reach it another way.
                    failures.append(error)

        yield from in_background(detected(), stop, only_latest=source.is_live)
        if failures:
            raise failures[0]

    def in_images(
        self, images: Iterable[ImageSource], fps: float = float(DEFAULT_RATE)
    ) -> Generator[tuple[ImageSource, FrameResult], None, None]:
        """Each image with its result. An unreadable file is skipped, unless all of them are.

        Only a list is read ahead. An iterator may refill one array, or wait for the last result.
        """
        predictor, faults = self._predictor_for(is_video=False), ImageFaults()

        def read(image: ImageSource) -> DecodedImage:
            located = locate(image) if isinstance(image, str) else image
            return decode_source(located, predictor.plan.net.channels)

        run, ahead = partial(self._boxes, predictor), isinstance(images, Sequence)
        with closing(run_in_order(predictor.engine, images, read, run, ahead)) as each, faults:
            for index, (image, done) in enumerate(each):
                if not isinstance(done, DarknetError):
                    faults.add(source_name(image), done.image)
                    pixels = done.image.pixels
                    yield image, self._result(index + 1, index / fps, pixels, *done.result)
                elif isinstance(image, str | os.PathLike | bytes):
                    faults.add(source_name(image), done)
                else:
                    raise DarknetError(done.cause, f"frame {index + 1}")
            faults.require_a_readable_image()

    def _predictor_for(self, is_video: bool) -> Predictor:
        """Recurrent layers remember earlier frames. Still images are frames only if tracked."""
        if is_video or self._tracker:
            return replace(self._predictor, engine=for_video(self._predictor.engine))
        return self._predictor

    def _read_frame(self, numbered: tuple[int, Frame]) -> DecodedImage:
        frame, net = numbered[1], self._predictor.plan.net
        pixels = frame.pixels
        # Darknet's demo stretches with OpenCV, so its boxes differ a little from test's.
        if not (net.letter_box or net.tile or frame.file):
            pixels = as_pixels(cv2.resize(pixels, (net.width, net.height)))
        return DecodedImage(read_image(pixels, net.channels))

    def _boxes(
        self, predictor: Predictor, images: list[Pixels]
    ) -> list[tuple[ScoredBoxes, ScoredBoxes | None]]:
        """For each image, the boxes to show, and the fainter ones that only the tracker gets."""
        thresh, head = self._thresh, predictor.plan.heads[-1]
        wants_faint = self._tracker and head.score_includes_objectness
        searched = min(_FAINT_THRESH, lowest(thresh)) if wants_faint else thresh
        results = []
        for rows in predictor.candidates(images, searched):
            found, faint = shown(predictor.boxes(rows, thresh), self._names), None
            if wants_faint:
                boxes, scores = shown(predictor.boxes(rows, _FAINT_THRESH), self._names)
                is_faint = (scores <= for_classes(thresh)).all(axis=1)
                faint = ScoredBoxes(boxes[is_faint], scores[is_faint])
            results.append((found, faint))
        return results

    def _result(
        self, number: int, time: float, image: Pixels, found: ScoredBoxes, faint: ScoredBoxes | None
    ) -> FrameResult:
        size = image_size(image)
        tracks = self._tracker.update(found, size, time, faint) if self._tracker else None
        return FrameResult(number, time, size, found, tracks)


def stream_detections(
    predictor: Predictor,
    source: StreamSource,
    names: Sequence[str],
    thresh: Threshold,
    track: bool = False,
    lines: GivenLines = (),
    fps: float | None = None,
    insecure: bool = False,
) -> Generator[Detections, None, None]:
    """The work of `Detector.stream`: a result for each frame of a video, or for each image."""
    if not (fps is None or (isinstance(fps, Real) and 0 < fps < math.inf)):
        raise DarknetError(f"fps is a number of frames a second, above 0, not {fps!r}")
    detector = FrameDetector(predictor, names, thresh, track, lines)
    images: Iterable[ImageSource]
    if not isinstance(source, str | os.PathLike | int):
        images = _own_frames(source)
    elif not (images := still_images(source, as_frames=detector.is_tracking)):
        if fps:
            raise DarknetError("fps is for images; a video's frames have their own times")
        with closing(detector.in_video(open_video(source, insecure))) as in_video:
            yield from (result.detections(names, frame.pixels) for frame, result in in_video)
        return
    with closing(detector.in_images(images, float(fps or DEFAULT_RATE))) as in_images:
        yield from (result.detections(names, image) for image, result in in_images)


def _own_frames(source: Iterable[GivenImage]) -> Iterable[ImageSource]:
    """Refuses one image, whose rows or bytes would each be taken for a frame."""
    shape: Sequence[int] = getattr(source, "shape", ())
    has_channels = len(shape) == 3 and min(shape[0], shape[2]) <= 4
    is_one = len(shape) == 2 or has_channels or isinstance(source, bytes | bytearray | IOBase)
    if is_one or not isinstance(source, Iterable):
        raise DarknetError(
            "stream takes a path, a URL, a camera's number or an iterable of images, not one "
            f"{type(source).__name__}; for one image, call the detector"
        )
    frames = map(rereadable, source)
    return [*frames] if isinstance(source, Sequence) else frames


def still_images(source: StrPath | int, as_frames: bool = False) -> list[str]:
    """The images of a list file, a folder, a pattern or one image's name. A video has none.

    `as_frames` sorts those of a folder or a pattern by their numbers: 9.jpg before 10.jpg.
    """
    if not isinstance(source, str | os.PathLike):
        return []
    text = os.fspath(source)
    path = locate(text)
    # URLs and numbered series, such as frame_%04d.jpg, are FFmpeg's to read.
    if not os.path.exists(path) and re.search(r"://|%\d*d|!", text):  # noqa: PTH110
        return []
    if path.suffix.lower() in LIST_SUFFIXES:
        return [str(image) for image in read_image_list(path)]
    images = expand_images(text)
    if as_frames:
        images.sort(key=lambda name: re.sub("[0-9]+", lambda number: number[0].zfill(20), name))
    return images if Path(images[0]).suffix.lower() in IMAGE_SUFFIXES else []


def _new_tracker(names: Sequence[str], lines: Sequence[Line]) -> "Tracker":
    try:
        from darknet_py.tracking.tracker import Tracker
    except ImportError as error:
        cause = f"tracking needs the trackers package ({error})"
        raise DarknetError(f'{cause}; run: pip install "trackers>=2.6.1,<3"') from None
    return Tracker(names, lines)


def _numbered(frames: Generator[Frame, None, None]) -> Generator[tuple[int, Frame], None, None]:
    """`enumerate` from 1, as a generator that closes the source when it is closed."""
    with closing(frames):
        yield from enumerate(frames, 1)
