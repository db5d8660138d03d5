"""Turns a Darknet command line into a command and its values."""

import os
import re
import shlex
import subprocess
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, NoReturn

from darknet_py.cfg.class_thresholds import DEFAULT_THRESH
from darknet_py.cfg.sections import shorthand
from darknet_py.cli.flags import (
    DEVICE_FLAGS,
    EVERYWHERE,
    FLAGS,
    HARMLESS,
    REFUSED,
    UNSERVED,
    takes_value,
    whole_number,
)
from darknet_py.cli.registry import COMMANDS, REFUSED_COMMANDS, RUN_EXPORTED, Command
from darknet_py.cli.tokens import HELP, Token, squeezed, tokenize
from darknet_py.errors import DarknetError, excerpt, suggestion, warn
from darknet_py.files.paths import locate, names_export
from darknet_py.weights.official import names_model

PROGRAM = "darknet-py"
GROUPS = ("detector", "classifier")  # the first words of the commands that have two

_MODEL_FILE = re.compile(r"\.(cfg|weights|conv\.\d+|pth?|onnx|xml|param)$", re.IGNORECASE)

# Every other argument is the path of an input.
_ARGUMENT_TYPES: dict[str, Callable[[str], object]] = {
    "layers": whole_number,
    "output": Path,
    "name": str,
    "passes": whole_number,
    "images": str,
    "files": str,
    "video": str,
}


class _Line(NamedTuple):
    """A command line, sorted into its parts."""

    command: str
    arguments: list[str]
    flags: list[Token]


class _Parser(ArgumentParser):
    """Raises our own error where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise DarknetError(f"{message}\n  {self.format_usage().strip()}")


def overview() -> str:
    lines = [f"usage: {PROGRAM} COMMAND ... (COMMAND -help lists its flags; --version)", ""]
    for name, command in COMMANDS.items():
        lines += [f"  {name} {command.arguments.upper()}", f"      {command.summary}"]
    return "\n".join(lines)


def parse_arguments(words: Sequence[str]) -> tuple[Command, Namespace]:
    """The result has an attribute for each argument and flag, and two more.

    `words` is the line as it was typed, and `device_flag` the flag that chose `device`, if any.
    -tile and -letter_box stand for cfg keys, so they are added to `set`.
    """
    line = _sort(words)
    command = COMMANDS[line.command]
    options = [_option(token, line.command) for token in line.flags]
    given = _without_surplus(line)
    parser = _parser(line.command, command)
    arguments = parser.parse_args([*options, "--", *given] if given else options)
    if "epochs" in command.flags and arguments.epochs and arguments.minutes:
        raise DarknetError("-epochs and -minutes both set the run's length; give one of them")
    if "tile" in command.flags and arguments.tile is not None:
        arguments.set = [*arguments.set, _net_override("tile", arguments.tile)]
    if "letter_box" in command.flags and arguments.letter_box:
        arguments.set = [*arguments.set, "net.letter_box=1"]
    arguments.words = list(words)
    arguments.device_flag = next((f for f in DEVICE_FLAGS if getattr(arguments, f)), None)
    arguments.device = getattr(arguments, arguments.device_flag or "device") or "auto"
    return command, arguments


def order_advice(command: Command, arguments: Namespace) -> str:
    """A line to add to any error if the files' suffixes show them to be in the wrong order."""
    roles = ("data", "cfg", "weights")
    is_whole_model = getattr(arguments, "cfg", None) == getattr(arguments, "weights", None)
    for role in roles[:1] if is_whole_model else roles:
        path = getattr(arguments, role, None)
        if isinstance(path, Path) and path.suffix[1:] in roles and path.suffix[1:] != role:
            return f"\n  {path} stands as {role.upper()}; the order is {command.arguments.upper()}"
    return ""


def resume_command(words: Sequence[str], weights: Path) -> str:
    """The training command `words`, changed to go on from `weights`."""
    line = _sort(words)
    flags = [word for token in line.flags if token.flag != "clear" for word in token.typed]
    return command_line(*line.command.split(), *line.arguments[:2], weights, *flags)


def size_overrides(arguments: Namespace) -> list[str]:
    """The overrides of -set, and -width and -height in the same form."""
    sides = {"width": arguments.width, "height": arguments.height}
    return [*arguments.set, *(_net_override(name, side) for name, side in sides.items() if side)]


def _net_override(flag: str, value: int) -> str:
    return shorthand(f"net.{flag}={value}", f"-{flag} {value}")


def command_line(*words: object) -> str:
    """A command of ours, quoted to be pasted into this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([PROGRAM, *map(str, words)])


def _sort(words: Sequence[str]) -> _Line:
    tokens = tokenize(words)
    flags = [token for token in tokens if token.flag]
    plain = [token.typed[0] for token in tokens if not token.flag and token.value != "-"]
    length = 2 if plain and plain[0] in GROUPS else 1
    line = _Line(_command_named(" ".join(plain[:length])), plain[length:], flags)

    last = COMMANDS[line.command].arguments.split()[-1].strip("[]")
    has_room = len(line.arguments) < COMMANDS[line.command].most_arguments
    if has_room and _ARGUMENT_TYPES.get(last) is whole_number:
        # In `partial CFG WEIGHTS OUTPUT -overwrite 29` the number is no stray value.
        for position, (flag, _, typed) in enumerate(flags):
            if flag in FLAGS and not takes_value(flag) and typed[1:]:
                flags[position] = Token(flag, None, typed[:1])
                line.arguments.append(typed[1])
                break
    _place_model(line)
    has_room = len(line.arguments) < COMMANDS[line.command].most_arguments
    has_dash = Token(None, "-", ("-",)) in tokens
    if has_room and last == "video" and has_dash and "c" not in (token.flag for token in flags):
        # Ignoring this dash would turn the camera on.
        raise DarknetError("a video cannot be read from standard input; name its file")
    return line


def _place_model(line: _Line) -> None:
    """A whole model that stands as the cfg is the weights too, so its name is repeated."""
    usage = COMMANDS[line.command].arguments.split()
    roles = [role.strip("[].") for role in usage]
    for role, word in zip(roles, line.arguments, strict=False):
        if role in ("cfg", "weights") and names_export(word) and line.command not in RUN_EXPORTED:
            if role == "weights" and "output" in roles and len(line.arguments) < len(roles):
                break  # it is the output, after a whole model
            cause = f"'{line.command}' needs the cfg and the weights, not an exported model"
            raise DarknetError(cause, word)
    if ("cfg", "weights") not in pairwise(roles) or len(line.arguments) <= roles.index("cfg"):
        return
    word, *rest = line.arguments[roles.index("cfg") :]
    if word.endswith(".weights") and rest and rest[0].endswith(".cfg"):
        cause = "this is a weights file, where the cfg belongs"
        raise DarknetError(f"{cause}; the order is {' '.join(usage).upper()}", word)
    if "output" in roles:
        has_weights = len(line.arguments) >= len(roles)
    else:
        has_weights = bool(rest and _MODEL_FILE.search(rest[0]))
    if (names_export(word) or names_model(word)) and not has_weights:
        line.arguments.insert(roles.index("cfg"), word)


def _command_named(typed: str) -> str:
    if name := {squeezed(name): name for name in COMMANDS}.get(squeezed(typed)):
        return name
    everything = f"{PROGRAM} -help lists"
    if not typed or typed in GROUPS:
        raise DarknetError(f"the command is missing; {everything} them")
    if f"detector {typed}" in COMMANDS:
        raise DarknetError(f"unknown command '{typed}'; did you mean 'detector {typed}'?")
    if typed in REFUSED_COMMANDS:
        raise DarknetError(f"Darknet's '{typed}' is not supported; {everything} what is")
    hint = suggestion(typed, COMMANDS, "'{}'") or f"; {everything} them"
    raise DarknetError(f"unknown command {excerpt(typed)}{hint}")


def _option(token: Token, command: str) -> str:
    """The flag as one word for argparse. Warns if it will not do what it seems to say."""
    flag, value, _ = token
    assert flag
    if flag == HELP:
        return "-help"
    if flag in REFUSED:
        raise DarknetError(f"Darknet's -{flag} is not supported")
    if flag in UNSERVED:
        warn(f"Darknet's -{flag} is not supported; going on without it")
    elif flag not in (*COMMANDS[command].flags, *EVERYWHERE, *HARMLESS):
        hint = "; the cfg's batch is changed with -set net.batch=N" if flag == "batch" else ""
        warn(f"-{flag} does nothing in '{command}'; going on without it{hint}")

    if takes_value(flag):
        if value == "--" or (value is None and flag != "coco"):  # argparse would drop a "--"
            raise DarknetError(f"-{flag} needs a value after it")
        return f"-{flag}={value or ''}"
    if value is not None and value.lower() not in ("1", "true"):
        cause = f"-{flag} takes no value, so {excerpt(value)} does not turn it off"
        if flag == "overwrite":
            raise DarknetError(f"{cause}; leave out one or both")
        warn(f"{cause}; as in Darknet, it is on unless it is left out")
    return f"-{flag}"


def _without_surplus(line: _Line) -> list[str]:
    """Darknet ignores words after its last argument. We refuse a file that would go unread."""
    command = COMMANDS[line.command]
    most = int(min(command.most_arguments, len(line.arguments)))
    for word in line.arguments[most:]:
        cause = f"'{line.command}' takes {command.arguments.upper()}, so {excerpt(word)} is"
        # The maintained Darknet takes the names file too. It is the one that the .data file names.
        is_file = "." in word or "/" in word or os.path.exists(word)  # noqa: PTH110
        if is_file and not word.endswith(".names"):
            raise DarknetError(f"{cause} one too many; leave it out, or quote a path with spaces")
        warn(f"{cause} ignored{suggestion(word, command.flags, '-{}')}")
    if "" in line.arguments[:most]:
        raise DarknetError("an argument is empty; is a variable of the shell not set?")
    return line.arguments[:most]


def _parser(name: str, command: Command) -> ArgumentParser:
    parser = _Parser(
        prog=f"{PROGRAM} {name}",
        usage=f"%(prog)s {command.arguments.upper()} [flags]",
        description=command.summary,
        epilog=f"example:\n  %(prog)s {command.example}",
        formatter_class=RawDescriptionHelpFormatter,
        add_help=False,
    )
    for argument in command.arguments.split():
        word = argument.strip("[].")
        kind = _ARGUMENT_TYPES.get(word, locate)
        count = {"": None, "[]": "?", "...": "+", "[...]": "*"}[argument.replace(word, "")]
        parser.add_argument(word, nargs=count, type=kind, metavar=word.upper(), help=SUPPRESS)
    parser.add_argument("-help", action="help", help=SUPPRESS)

    # As in Darknet, a command accepts the flags of the others.
    own = (*command.flags, *EVERYWHERE)
    for flag, settings in FLAGS.items():
        parser.add_argument(
            f"-{flag}", **(settings if flag in own else {**settings, "help": SUPPRESS})
        )
    parser.set_defaults(reads_labels=False, default_thresh=DEFAULT_THRESH)
    parser.set_defaults(**command.defaults)
    return parser
