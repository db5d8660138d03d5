"""`detector train` and `classifier train`."""

import os
import signal
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.checks.cfg import warn_of_doubtful_lines
from darknet_py.cli.arguments import command_line
from darknet_py.cli.progress import Display, LogLines, ProgressBar
from darknet_py.cli.terminal import complain, discard_output
from darknet_py.files import locate
from darknet_py.media.broadcast import MjpegBroadcast
from darknet_py.metrics.mean_ap import Criteria
from darknet_py.signals import HANG_UP, handling, stop_signals
from darknet_py.train.job import DEFAULT_CACHE_MB, Job
from darknet_py.train.launch import train
from darknet_py.train.preflight import require_trainable

_EPOCHS_PER_TOPK = 2


def train_detector(arguments: Namespace) -> int:
    job = job_of(arguments, arguments.map, arguments.mAP_epochs)
    job.plan.require_detector()
    return _train(job, arguments)


def train_classifier(arguments: Namespace) -> int:
    job = job_of(arguments, arguments.topk, _EPOCHS_PER_TOPK)
    job.plan.require_classifier()
    return _train(job, arguments)


def job_of(arguments: Namespace, validate: bool = False, epochs: int = 0) -> Job:
    return Job(
        data=load_data_file(arguments.data),
        plan=load_plan(arguments.cfg, arguments.set),
        weights=arguments.weights,
        clear=arguments.clear,
        validate=validate,
        validation_epochs=epochs,
        criteria=Criteria(arguments.iou_thresh, arguments.thresh),
        seed=arguments.seed,
        device=arguments.device,
        precision=arguments.precision,
        workers=arguments.workers,
        cache_mb=DEFAULT_CACHE_MB if arguments.cache is None else arguments.cache,
        compile=arguments.compile,
        show_images=arguments.show_imgs,
        tensorboard=arguments.tensorboard,
    )


def _train(job: Job, arguments: Namespace) -> int:
    require_trainable(job.plan)
    warn_of_doubtful_lines(job.plan)
    with ExitStack() as stack:
        display = ProgressBar() if sys.stdout.isatty() else LogLines(bool(job.plan.heads))
        stack.enter_context(display)
        if arguments.mjpeg_port >= 0 and os.environ.get("RANK", "0") == "0":
            display.stream = MjpegBroadcast(arguments.host, arguments.mjpeg_port)
            complain("Chart", stack.enter_context(closing(display.stream)).url)
        outcome = train(job, display, partial(stopping_on_signals, display))
    if outcome.is_leader:
        display.on_note(f"Saved {outcome.weights}")
        if not outcome.finished:
            complain("To resume", _resume_command(arguments, outcome.weights))
    return 0 if outcome.finished else 128 + (display.stop_signal or signal.SIGTERM)


def stopping_on_signals(display: Display) -> AbstractContextManager[None]:
    """The first signal lets the iteration finish and save; a second Ctrl-C does not."""

    def ask_to_stop(number: int, _: object) -> None:
        if display.stop_signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        display.stop_signal = number
        if number == HANG_UP:
            discard_output()
        with suppress(OSError):  # not print: the signal may have interrupted one
            os.write(2, b"\nSaving after this iteration. Ctrl-C again stops without saving.\n")

    return handling(stop_signals(), ask_to_stop)


def _resume_command(arguments: Namespace, weights: Path) -> str:
    words = [
        word
        for word in arguments.words
        if word not in ("-clear", "--clear") and locate(word) != arguments.weights
    ]
    after_cfg = [locate(word) for word in words].index(arguments.cfg) + 1
    return command_line(*words[:after_cfg], weights, *words[after_cfg:])
