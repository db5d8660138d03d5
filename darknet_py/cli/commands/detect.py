"""`detector test` and `detect`."""

import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path

from darknet_py.cfg.layers import GaussianYolo, Region, TreeRegion, Yolo
from darknet_py.cli.inputs import InputImages, NamedImage
from darknet_py.cli.output.darknet_text import detection_lines, json_frame, timing_line
from darknet_py.cli.output.json_array import json_array
from darknet_py.cli.output.pictures import LATEST_PICTURE, PictureSaver
from darknet_py.cli.output.summary import BatchSummary
from darknet_py.cli.output.terminal import complain, say
from darknet_py.cli.project import Project, load_project
from darknet_py.data.lists import label_files
from darknet_py.datasets.writers.predictions import Labelling, LabelSaver
from darknet_py.detections import Detections, shown
from darknet_py.errors import DarknetError, warn
from darknet_py.files.outputs import FRAMES_JSON, Outputs
from darknet_py.infer.exported_files import ExportedFile
from darknet_py.media.drawing import draw_detections
from darknet_py.media.images import IMAGE_SUFFIXES, image_size
from darknet_py.media.window import Window
from darknet_py.progress import Advance, progress_bar

# Darknet prints each head's number in its own list of layer types, but none for [detection].
_DARKNET_TYPE_NUMBERS = {Region: 27, TreeRegion: 27, Yolo: 28, GaussianYolo: 29}


def run(arguments: Namespace) -> int:
    project = load_project(arguments)
    names = project.names
    thresh = project.threshold()
    images = InputImages(arguments.images)
    with ExitStack() as stack:
        files = _ResultFiles(arguments, project, images, stack)
        predictor = project.predictor()
        summary, advance = _start_progress(arguments, images, names, stack)
        results = images.process(predictor.engine, partial(predictor, thresh=thresh), files.protect)
        for frame_id, (image, done) in enumerate(stack.enter_context(closing(results)), 1):
            advance()
            if isinstance(done, DarknetError):
                summary.add_failure(done) if summary else complain("error", done)
                files.append_json(json_frame(frame_id, None, names, image.text))
                continue
            found, size = shown(done.result, names), image_size(done.image.pixels)
            if summary:
                summary.add(found)
            else:
                _say_timing(project, image.text, done.seconds)
                for line in detection_lines(found, names, size, arguments.ext_output):
                    say(line)
            files.append_json(json_frame(frame_id, found, names, image.text))
            if files.labels:
                files.labels.save(image.path, done.result)
                if images.is_streamed:
                    files.labels.flush()
            boxes = Detections.from_scored(found, *size, names)
            draw = partial(
                draw_detections, done.image.pixels, boxes, captions=not arguments.no_captions
            )
            files.pictures.save(image.path, draw)
            if _is_watched(arguments, images):
                files.pictures.flush()
                with closing(Window(LATEST_PICTURE.stem)) as window:
                    window.show(draw())
                    window.wait_for_key()
        if files.labels:
            files.labels.flush()
    return 1 if images.unreadable else 0


def _start_progress(
    arguments: Namespace, images: InputImages, names: list[str], stack: ExitStack
) -> tuple[BatchSummary | None, Advance]:
    """Only a batch in a terminal gets a bar, and a summary when `stack` closes."""
    is_terminal = sys.stdout.isatty() and sys.stderr.isatty()
    if arguments.ext_output or not (images.is_batch and is_terminal):
        return None, lambda: None
    summary = BatchSummary(names, len(images.known))
    stack.callback(_show_summary, summary, arguments)
    return summary, stack.enter_context(progress_bar("Detecting", len(images.known)))


def _show_summary(summary: BatchSummary, arguments: Namespace) -> None:
    summary.show()
    if not (arguments.out or arguments.save_dir or arguments.save_labels):
        say("-ext_output prints each box; -out, -save_dir and -save_labels save them.")


class _ResultFiles:
    """The JSON, pictures and labels that the flags ask for. Making it checks all of their paths."""

    def __init__(
        self, arguments: Namespace, project: Project, images: InputImages, stack: ExitStack
    ) -> None:
        known = [image.path for image in images.known]
        inputs = [*project.files, *images.lists, Path("/dev/stdin"), *known]
        self._outputs = outputs = Outputs(inputs, arguments.overwrite)
        self._json = Path(arguments.out) if arguments.out else None
        if self._json:
            if not arguments.save_labels:
                outputs.add_inputs(chain.from_iterable(map(label_files, known)))
            outputs.claim(self._json, FRAMES_JSON)
            if self._json.suffix.lower() in IMAGE_SUFFIXES:
                warn("-out writes JSON, whatever the name; -save_dir saves pictures", self._json)
        self.pictures = PictureSaver(outputs, arguments.save_dir, known)
        stack.callback(self.pictures.close)
        self.labels = None
        if arguments.save_labels:
            # These lie among the images if all is in one folder, and with labels they would train.
            own = [LATEST_PICTURE, Path("chart.png"), Path(f"chart_{project.plan.name}.png")]
            self.labels = LabelSaver(_labelling(arguments, project), outputs, known, own)
            stack.callback(_close_labels, self.labels)
        self.append_json = stack.enter_context(json_array(self._json))

    def protect(self, image: NamedImage) -> NamedImage:
        """Keep the outputs off an image that was not known at the start. Call it before reading."""
        self.pictures.restore(image.path)
        self._outputs.add_inputs([image.path, *([] if self.labels else label_files(image.path))])
        # The JSON replaces its old file only at the end, so this refusal still comes in time.
        if self._json and self._outputs.is_input(self._json):
            self._outputs.claim(self._json, FRAMES_JSON)
        return image


def _labelling(arguments: Namespace, project: Project) -> Labelling:
    has_names = arguments.data and "names" in project.data.entries
    return Labelling(
        project.names,
        project.classes(),
        project.data.names() if has_names else project.names,
        arguments.overwrite,
        bool(project.plan.net.tile),
    )


def _close_labels(labels: LabelSaver) -> None:
    if archive := labels.close():
        complain("For CVAT", archive)


def _is_watched(arguments: Namespace, images: InputImages) -> bool:
    """A window opens only for someone who names one image at a time on a terminal."""
    if arguments.dont_show or arguments.save_dir or not sys.stdout.isatty():
        return False
    return images.is_single or (images.is_streamed and sys.stdin.isatty())


def _say_timing(project: Project, entry: str, seconds: float) -> None:
    is_exported = isinstance(project.model.weights, ExportedFile)  # its layers have no numbers
    for head in () if is_exported else project.plan.heads:
        if number := _DARKNET_TYPE_NUMBERS.get(type(head)):
            say(f" Detection layer: {head.index} - type = {number} ")
    say(timing_line(entry, seconds))
