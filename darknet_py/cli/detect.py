"""`detector test` and `detect`."""

import io
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from darknet_py.cfg.data_file import class_numbers, load_data_file
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.cli.formats import detection_lines, json_frame
from darknet_py.cli.json_array import json_array
from darknet_py.cli.terminal import complain, say
from darknet_py.data.dataset import BAD_FILES, log_faults
from darknet_py.data.lists import find_label, read_image_list
from darknet_py.detections import Detections, ScoredBoxes
from darknet_py.errors import DarknetError, warn
from darknet_py.files import NOT_UTF8, locate, refuse_overwriting
from darknet_py.infer.predictor import Predictor
from darknet_py.media.draw import draw_detections
from darknet_py.media.images import Pixels, image_size, read_image, write_jpeg
from darknet_py.media.window import show
from darknet_py.nn.compute import choose_compute

_PICTURE = Path("predictions.jpg")
_DARKNET_YOLO_TYPE = 28


def run(arguments: Namespace) -> int:
    names, inputs, plan = _read_project(arguments)
    out: Path | None = arguments.out
    if out:
        refuse_overwriting(out, [*inputs, Path("/dev/stdin")])
    compute = choose_compute(arguments.device, arguments.precision, training=False)
    predictor = Predictor.load(plan, arguments.weights, compute, arguments.letter_box)

    with (
        _listing_unreadable() as unreadable,
        json_array(out) if out else nullcontext(lambda _: None) as append,
    ):
        for frame_id, entry in enumerate(_entries(arguments.image), 1):
            path = locate(entry)
            if out:
                refuse_overwriting(out, [path, find_label(path) or path])
            found = None
            try:
                image = read_image(path, plan.net.channels)
            except DarknetError as error:
                if entry == arguments.image:
                    raise
                complain("error", error)
                unreadable.append(path)
            else:
                found = _detect(predictor, image, entry, names, arguments)
            append(json_frame(frame_id, entry, found, names))
    return 1 if unreadable else 0


@contextmanager
def _listing_unreadable() -> Iterator[list[Path]]:
    """Logs them once, however the batch ends: each addition to the log reads all of it."""
    paths: list[Path] = []
    try:
        yield paths
    finally:
        if paths:
            log_faults(BAD_FILES, paths)


def _read_project(arguments: Namespace) -> tuple[list[str], list[Path], Plan]:
    """The class names, every file that the project consists of, and the plan."""
    data = load_data_file(arguments.data or "cfg/coco.data")
    plan = load_plan(arguments.cfg, arguments.set)
    plan.require_detector()
    try:
        names = data.class_names(plan)
    except DarknetError:
        if arguments.data:
            raise
        names = class_numbers(plan)  # `detect` only guesses that the classes are COCO's
    listed = [locate(entry.value, data.path.parent) for entry in data.entries.values()]
    return names, [data.path, plan.path, arguments.weights, *listed], plan


def _entries(given: str | None) -> Iterator[str]:
    """Image paths as the user wrote them, since scripts look for them in the output."""
    for entry in [given] if given else _prompted_entries():
        path = locate(entry)
        yield from map(str, read_image_list(path)) if os.path.isdir(path) else [entry]  # noqa: PTH112


def _prompted_entries() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    while True:
        # Darknet prompts even when it reads a list, and scripts split its output there.
        print("Enter Image Path: ", end="", flush=True)
        try:
            line = next((line for line in sys.stdin if line.strip()), None)
        except UnicodeDecodeError:
            raise DarknetError(NOT_UTF8, "standard input") from None
        if line is None:
            print()
            return
        if "\0" in line:
            raise DarknetError(NOT_UTF8, "standard input")
        yield line.strip()


def _detect(
    predictor: Predictor, image: Pixels, entry: str, names: list[str], arguments: Namespace
) -> ScoredBoxes:
    started = time.perf_counter()
    [(boxes, scores)] = predictor([image], arguments.thresh)
    milliseconds = 1000 * (time.perf_counter() - started)
    scores = scores * np.array([not name.startswith("dont_show") for name in names])
    found = ScoredBoxes(boxes[scores.any(axis=1)], scores[scores.any(axis=1)])

    size = image_size(image)
    for head in predictor.plan.heads:
        say(f" Detection layer: {head.index} - type = {_DARKNET_YOLO_TYPE} ")
    say(f"{entry}: Predicted in {milliseconds:f} milli-seconds.")
    for line in detection_lines(found, names, size, arguments.ext_output):
        say(line)

    picture = draw_detections(image, Detections.from_scored(found, *size, names))
    try:
        refuse_overwriting(_PICTURE, [locate(entry)])
        write_jpeg(_PICTURE, picture)
    except DarknetError as error:
        warn(f"the picture is not saved: {error}")
    is_interactive = sys.stdout.isatty() and (entry == arguments.image or sys.stdin.isatty())
    if is_interactive and not arguments.dont_show:
        show(_PICTURE.stem, picture)
    return found
