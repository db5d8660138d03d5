"""The entry point. Whatever goes wrong leaves here as a short message and an exit status."""

import io
import signal
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any

from darknet_py import __version__
from darknet_py.cli.output.terminal import SIGPIPE, complain, discard_output, say
from darknet_py.cli.parser import GROUPS, PROGRAM, order_advice, overview, parse_arguments
from darknet_py.errors import DarknetError, DarknetWarning, is_out_of_memory, warn
from darknet_py.processes.environment import default_variables, short_spins
from darknet_py.processes.gpu_driver import may_have_gpu
from darknet_py.processes.signals import HANG_UP, handling_signals, stop_signals

# OpenCV would add its own lines to our report of a damaged image or video.
_QUIET_OPENCV = {"OPENCV_LOG_LEVEL": "SILENT", "OPENCV_FFMPEG_LOGLEVEL": "-8"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status."""
    with _process_settings():
        return _run(list(sys.argv[1:] if argv is None else argv))


def _run(words: list[str]) -> int:
    is_verbose, advice = False, ""
    try:
        if words and words[0] in ("version", "-version", "--version"):
            say(f"{PROGRAM} {__version__}")
            return 0
        if all(word in ("help", "-h", "-help", "--help", *GROUPS) for word in words):
            say(overview())
            return 0
        with _signals_as_ctrl_c():
            command, arguments = parse_arguments(words)
            is_verbose, advice = arguments.verbose, order_advice(command, arguments)
            if "device" in command.flags:
                _fall_back_without_gpu(arguments)
            return int(resolve_name(f"darknet_py.cli.commands.{command.runner}")(arguments))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        discard_output()
        return 128 + SIGPIPE
    except Exception as error:
        if is_verbose:
            traceback.print_exc()
        complain("error", _explain(error) + advice)
        return 1


@contextmanager
def _process_settings() -> Iterator[None]:
    """Sets up the environment, stdout and warnings, and puts them back for a calling program."""
    with default_variables(_QUIET_OPENCV), short_spins(), ExitStack() as stack:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stack.callback(stream.reconfigure, encoding=stream.encoding, errors=stream.errors)
                # Windows would write its code page into a pipe or a file, and we read only UTF-8.
                encoding = stream.encoding if stream.isatty() else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
        stack.enter_context(warnings.catch_warnings())
        _show_each_warning_once()
        yield


def _signals_as_ctrl_c() -> AbstractContextManager[None]:
    """SIGTERM and a closed terminal raise KeyboardInterrupt, so that outputs are finished."""
    on_terminal = [stream for stream in (sys.stdout, sys.stderr) if stream and stream.isatty()]

    def interrupt(number: int, _: object) -> None:
        if number == HANG_UP:
            # Closing a terminal sends SIGHUP twice, from the shell and from the kernel. The second
            # is ignored, or it would interrupt the clean-up that the first has started.
            signal.signal(number, signal.SIG_IGN)
            for stream in on_terminal:
                discard_output(stream)
        raise KeyboardInterrupt

    return handling_signals(set(stop_signals()) - {signal.SIGINT}, interrupt)


def _fall_back_without_gpu(arguments: Namespace) -> None:
    """Darknet's CPU build ignores -i and -gpus, so scripts pass them on every machine."""
    if arguments.device_flag not in ("i", "gpus") or arguments.device == "cpu":
        return
    device = "cpu"
    if may_have_gpu():
        import torch  # takes seconds, so it is asked only where a GPU's driver is

        if torch.cuda.is_available():
            return
        device = "mps" if torch.backends.mps.is_available() else "cpu"
    used = "Apple's GPU" if device == "mps" else "the CPU"
    warn(f"there is no CUDA GPU, so -{arguments.device_flag} is ignored and this runs on {used}")
    arguments.device = device


def _explain(error: Exception) -> str:
    text = str(error)
    if isinstance(error, DarknetError):
        return text
    if isinstance(error, ImportError) and (
        "libGL" in text or "libxcb" in text or "libgthread" in text
    ):
        return (
            "this OpenCV needs desktop libraries; run: "
            "pip uninstall -y opencv-python opencv-python-headless && pip install "
            "opencv-python-headless"
        )
    if is_out_of_memory(error):
        return "out of memory; lower width and height in the cfg, or to train raise subdivisions"
    first_line = text.strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}\n  -verbose shows where this arose"


def _show_each_warning_once() -> None:
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            complain("warning", message)

    warnings.simplefilter("always", DarknetWarning)
    warnings.showwarning = show
