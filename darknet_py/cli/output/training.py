"""Two views of a training run: a bar for a terminal, and Darknet's lines for a pipe or a file."""

import io
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from PIL import Image

from darknet_py.cli.output.darknet_text import accuracy_line, iteration_line, map_text
from darknet_py.cli.output.terminal import SIGPIPE, discard_output, say
from darknet_py.evaluate.mean_ap import Score
from darknet_py.media.images import Size, encode_jpeg, read_image
from darknet_py.media.serving import MjpegBroadcast
from darknet_py.progress import Advance, progress_bar
from darknet_py.train.monitoring.events import Callback, Evaluation, Iteration
from darknet_py.train.monitoring.progress import ProgressView

_DisplayT = TypeVar("_DisplayT", bound="Display")


class Display(Callback):
    """Prints a run's notes, serves its chart, and stops it once `stop_signal` is set."""

    stop_signal = 0
    shows_notes = True
    stream: MjpegBroadcast | None = None  # for the chart

    def __enter__(self: _DisplayT) -> _DisplayT:
        return self

    def __exit__(self, *_: object) -> None:
        """Leave the terminal as it was found."""

    def on_note(self, text: str) -> None:
        try:
            if self.shows_notes:
                say(text)
        except BrokenPipeError:
            # Ctrl-C ends a `| tee log` at once, and the run must still save.
            discard_output()
            self.stop_signal = self.stop_signal or SIGPIPE

    def progress(self, title: str, total: int) -> AbstractContextManager[Advance]:
        return progress_bar(title, total)

    def on_chart(self, png: bytes) -> None:
        if self.stream:
            picture = read_image(Image.open(io.BytesIO(png)))
            self.stream.publish(encode_jpeg(picture), lasting=True)

    def wants_to_stop(self) -> bool:
        return bool(self.stop_signal)


class LogLines(Display):
    """Prints the lines that Darknet prints, which people's scripts parse."""

    def __init__(self, of_detector: bool) -> None:
        self._of_detector = of_detector
        self._size: Size | None = None
        self._evaluation: Evaluation | None = None  # the latest

    def on_iteration(self, iteration: Iteration) -> None:
        if self._of_detector and iteration.size != self._size:
            self._size = iteration.size
            self.on_note(" {} x {} ".format(*iteration.size))
        if self._of_detector and iteration.next_validation is not None:
            self.on_note(f" (next mAP calculation at {iteration.next_validation} iterations) ")
            if (last := self._evaluation) and isinstance(last.details, Score):
                self.on_note(
                    f" Last accuracy mAP@{last.details.criteria.iou_thresh:.2f} = "
                    f"{100 * last.value:.2f} %, best = {100 * last.best:.2f} % "
                )
        self.on_note(iteration_line(iteration, self._of_detector))

    def on_save(self, path: Path) -> None:
        self.on_note(f"Saving weights to {path}")

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self._evaluation, score = evaluation, evaluation.details
        if not isinstance(score, Score):
            self.on_note(accuracy_line(score))
            return
        self.on_note(map_text(score, evaluation.names))
        self.on_note(
            f"\n mean_average_precision (mAP@{score.criteria.iou_thresh:.2f}) = {score.mean_ap:f} "
        )
        if (strict_ap := evaluation.strict_ap) is not None:
            self.on_note(f" mAP@0.50:0.95 = {strict_ap:f}, which chooses the best weights ")
        if evaluation.is_best:
            self.on_note("New best mAP!")


class ProgressBar(Display, ProgressView):
    """Shows one line that updates itself, and a line for each validation."""

    def __exit__(self, *_: object) -> None:
        self.close()
