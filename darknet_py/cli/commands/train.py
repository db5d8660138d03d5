"""`detector train` and `classifier train`."""

import os
import signal
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial

from darknet_py.cfg.plan import Plan
from darknet_py.cli.output.terminal import complain, discard_output
from darknet_py.cli.output.training import Display, LogLines, ProgressBar
from darknet_py.cli.parser import resume_command
from darknet_py.errors import DarknetError
from darknet_py.evaluate.mean_ap import Criteria
from darknet_py.media.serving import MjpegBroadcast
from darknet_py.processes.allocator import keep_freed_memory
from darknet_py.processes.signals import HANG_UP, handling_signals, stop_signals
from darknet_py.projects.unlisted import warn_of_unlisted_images
from darknet_py.train.config import TrainConfig, build_config
from darknet_py.train.distributed.launch import train
from darknet_py.weights.model import load_network


def train_detector(arguments: Namespace) -> int:
    plan = load_network(arguments.cfg, arguments.set)
    plan.require_detector()
    config = config_of(arguments, plan, arguments.map, arguments.mAP_epochs)
    if os.environ.get("RANK", "0") == "0":
        warn_of_unlisted_images(config.data)
    return _train(config, arguments)


def train_classifier(arguments: Namespace) -> int:
    plan = load_network(arguments.cfg, arguments.set)
    plan.require_classifier()
    return _train(config_of(arguments, plan, arguments.topk), arguments)


def config_of(
    arguments: Namespace, plan: Plan, validate: bool = False, epochs: int | None = None
) -> TrainConfig:
    """Which flag sets which field of the config."""
    if arguments.thresh.classes:
        raise DarknetError("training takes one -thresh for all classes; detector map takes more")
    return build_config(
        arguments.data,
        plan,
        arguments.weights,
        clear=arguments.clear,
        validate=validate,
        validation_epochs=epochs,
        criteria=Criteria(arguments.iou_thresh, arguments.thresh.resolved([])),
        seed=arguments.seed,
        device=arguments.device,
        precision=arguments.precision,
        workers=arguments.workers,
        cache_mb=arguments.cache,
        compile=arguments.compile,
        plain=arguments.plain,
        show_images=arguments.show_imgs,
        tensorboard=arguments.tensorboard,
    )


def _train(config: TrainConfig, arguments: Namespace) -> int:
    keep_freed_memory()
    with ExitStack() as stack:
        display = ProgressBar() if sys.stdout.isatty() else LogLines(bool(config.plan.heads))
        stack.enter_context(display)
        if arguments.mjpeg_port >= 0 and os.environ.get("RANK", "0") == "0":
            display.stream = MjpegBroadcast(arguments.host, arguments.mjpeg_port)
            complain("Chart", stack.enter_context(closing(display.stream)).url)
        outcome = train(config, display, partial(stopping_on_signals, display))
    if outcome.is_leader:
        display.on_note(f"Saved {outcome.weights}")
        if not outcome.finished:
            complain("To resume", resume_command(arguments.words, outcome.weights))
        elif outcome.is_improving:
            longer = "-set", f"net.max_batches={2 * outcome.plan.net.max_batches}"
            command = resume_command([*arguments.words, *longer], outcome.weights)
            display.on_note(f"To go on: {command}")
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

    return handling_signals(stop_signals(), ask_to_stop)
