"""Fills a dataclass from a section: each `key(...)` field is a cfg key, parsed by its type."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, NewType, TypeVar, get_args, get_origin

from darknet_py.cfg.sections import Entry, Section
from darknet_py.errors import (
    DarknetError,
    Place,
    excerpt,
    raise_or_collect,
    recoverable,
    suggestion,
    warn,
)

# A layer's number. Negative ones in a cfg count back from the layer that holds them.
LayerIndex = NewType("LayerIndex", int)

Activation = Literal[
    "linear", "relu", "relu6", "leaky", "revleaky", "relie", "ramp", "logistic", "loggy", "tanh",
    "hardtan", "lhtan", "plse", "stair", "elu", "selu", "gelu", "swish", "mish", "hard_mish",
    "normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval",
    "hard_swish", "prelu",
]  # fmt: skip
_OTHER_ACTIVATION_NAMES = {"silu": "swish", "sigmoid": "logistic", "leaky_relu": "leaky"}

OUR_VALUES = ("hard_swish", "prelu", "softnms")  # values that we add to Darknet's keys

# What Darknet takes for a word that it does not know, where that cannot change what weights mean.
_FALLBACKS = {
    "policy": "constant", "nms_kind": "default", "iou_loss": "iou", "iou_thresh_kind": "iou",
    "type": "sse",
}  # fmt: skip

REQUIRED = object()
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII)
# After a number, these show that it was meant to go on: 0,001, 6_000, or 6OOO with the letter O.
_MORE_DIGITS = re.compile(r"[,_']\d|o+(?![a-z])")
_LARGEST = {int: 2**31 - 1, float: 3.4e38}


class Derived(NamedTuple):
    """A default that follows from the values of the keys before it."""

    text: str
    compute: Callable[[dict[str, Any]], Any]


def same_as(name: str) -> Derived:
    return Derived(name, lambda keys: keys[name])


class Key(NamedTuple):
    """The declaration of a cfg key: its default, its line in the docs and its allowed range."""

    default: Any
    meaning: str
    low: float | None
    high: float | None
    is_ours: bool = False


def key(default: Any, meaning: str, low: float | None = None, high: float | None = None) -> Any:
    """Declare a cfg key."""
    return field(metadata={"key": Key(default, meaning, low, high)})


def our_key(default: Any, meaning: str, low: float | None = None, high: float | None = None) -> Any:
    """Declare a key that Darknet does not have. Its default must change nothing."""
    return field(metadata={"key": Key(default, meaning, low, high, is_ours=True)})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The typed contents of one section."""

    is_ours: ClassVar[bool] = False  # Darknet has no such section

    # Darknet's keys that have no field here.
    inert_keys: ClassVar[tuple[str, ...]] = ()  # accepted, since they cannot change a result
    unsupported_keys: ClassVar[tuple[str, ...]] = ()  # refused unless 0
    untrainable_keys: ClassVar[tuple[str, ...]] = ()  # refused unless 0, by training alone
    untrainable_because: ClassVar[str] = ""  # set where training refuses the whole section

    section: Section = field(compare=False, repr=False)

    @classmethod
    def affects_weights(cls, name: str) -> bool:
        """Whether the key decides how weights are laid out or what they compute.

        A typing mistake in such a key is an error. In any other it is read as Darknet reads it.
        """
        return True

    def place_of(self, name: str) -> Place:
        return self.section.place_of(name)

    def refuse_keys(self, names: tuple[str, ...], problem: str) -> None:
        """Refuse each of these keys that is set to anything but 0."""
        for name in names:
            if is_set(self.section, name):
                entry = self.section.entries[name]
                cause = f"[{self.section.name}] with {name}={entry.value} {problem}"
                raise_or_collect(cause, entry.place)

    def refuse_training(self) -> None:
        """Refuse whatever in this section can be run but not trained."""
        if self.untrainable_because:
            cause = f"[{self.section.name}] can be run but not trained: {self.untrainable_because}"
            raise DarknetError(cause, self.section.place)
        problem = "is not supported in training; remove it to train without"
        self.refuse_keys(self.untrainable_keys, problem)

    def extensions(self) -> dict[str, Entry]:
        """The lines that Darknet would not understand."""
        keys = keys_of(type(self))
        return {
            name: entry
            for name, entry in self.section.entries.items()
            if name in keys
            and getattr(self, name) != keys[name][1].default
            and (keys[name][1].is_ours or getattr(self, name) in OUR_VALUES)
        }


OptionsT = TypeVar("OptionsT", bound=Options)


def is_set(section: Section, name: str) -> bool:
    """Whether the section gives the key any value but 0."""
    entry = section.entries.get(name)
    return entry is not None and not (_NUMBER.fullmatch(entry.value) and float(entry.value) == 0)


def keys_of(kind: type[Options]) -> dict[str, tuple[Any, Key]]:
    """The type and declaration of each field that is a cfg key."""
    return {f.name: (f.type, f.metadata["key"]) for f in fields(kind) if "key" in f.metadata}


def read_options(kind: type[OptionsT], section: Section, **given: Any) -> OptionsT:
    """Build `kind` from `section`. A layer's `index` must be among the `given` fields."""
    _check_unread_keys(kind, section)
    _check_stray_lines(kind, section)
    values: dict[str, Any] = {}
    for attribute, (annotation, declared) in keys_of(kind).items():
        name = attribute.rstrip("_")
        default, entry = declared.default, section.entries.get(name)
        values[attribute] = default.compute(values) if isinstance(default, Derived) else default
        if entry:
            if not (entry.overridden or declared.is_ours or kind.affects_weights(name)):
                entry = _read_past_typo(name, entry, annotation)
            with nullcontext() if default is REQUIRED else recoverable():
                values[attribute] = _parse(name, entry, annotation, declared, given.get("index", 0))
        elif default is REQUIRED:
            raise DarknetError(f"[{section.name}] needs a line {name}=", section.place)
    options = kind(section=section, **values, **given)
    options.refuse_keys(kind.unsupported_keys, "is not supported")
    return options


def _check_unread_keys(kind: type[Options], section: Section) -> None:
    known = {attribute.rstrip("_") for attribute in keys_of(kind)}
    known.update(kind.inert_keys, kind.unsupported_keys, kind.untrainable_keys)
    for name, entry in section.entries.items():
        if name not in known:
            cause = f"[{section.name}] has no key {excerpt(name)}{suggestion(name, known)}"
            if entry.overridden:
                raise_or_collect(cause, entry.place)
            else:
                warn(cause, entry.place)


def _check_stray_lines(kind: type[Options], section: Section) -> None:
    """Darknet skips a line without `=`, such as a comment that lost its #."""
    names = [attribute.rstrip("_") for attribute in keys_of(kind)]
    vital = tuple(name for name in names if kind.affects_weights(name))
    for text, place, *_ in section.stray_lines:
        cause = f"{excerpt(text)} should have the form key=value"
        if text.lower().startswith(vital) or "]" in text:  # a section's title lost its [
            raise_or_collect(cause, place)
        else:
            warn(f"{cause}; as in Darknet, the line is ignored", place)


def _read_past_typo(name: str, entry: Entry, annotation: Any) -> Entry:
    """`entry` as Darknet reads it, with a warning if that is not what it says."""
    text, hint = entry.value.lower(), ""
    if get_origin(annotation) is Literal:
        if name not in _FALLBACKS or text in get_args(annotation):
            return entry
        value, hint = _FALLBACKS[name], suggestion(text, get_args(annotation))
    elif annotation is str:
        return entry
    elif get_origin(annotation) is tuple:
        text = text.removesuffix(",")
        value = ",".join(map(_leading_number, text.split(",")))
    else:
        value = _leading_number(text)
    if value == text:
        return entry
    warn(f"{name}={excerpt(entry.value)} is read as {value}, as in Darknet{hint}", entry.place)
    return entry._replace(value=value)


def _leading_number(text: str) -> str:
    """The number that `text` starts with, or all of `text` if that would not be the one meant."""
    number = _NUMBER.match(text)
    return number[0] if number and not _MORE_DIGITS.match(text, number.end()) else text


def _parse(name: str, entry: Entry, annotation: Any, declared: Key, index: int) -> Any:
    if annotation is Activation:
        return _activation(entry)
    if annotation is str:
        return entry.value
    if get_origin(annotation) is Literal:
        return _choice(name, entry, get_args(annotation))
    if get_origin(annotation) is tuple:
        items = entry.value.removesuffix(",").split(",")
        kind = get_args(annotation)[0]
        return tuple(_parse(name, entry._replace(value=i), kind, declared, index) for i in items)
    if get_args(annotation):  # X | None
        return _parse(name, entry, get_args(annotation)[0], declared, index)

    value = _number(name, entry.value, entry.place, float if annotation is float else int)
    if annotation is bool:
        return bool(value)
    if annotation is LayerIndex:
        target = index + value if value < 0 else value
        if not 0 <= target < index:
            cause = f"{name}={value} is not an earlier layer: this is layer {index}"
            raise DarknetError(cause, entry.place)
        return target
    if declared.low is not None and value < declared.low:
        raise DarknetError(f"{name} must be at least {declared.low}, not {value}", entry.place)
    if declared.high is not None and value > declared.high:
        raise DarknetError(f"{name} must be at most {declared.high}, not {value}", entry.place)
    return value


def _number(name: str, text: str, place: Place, kind: type[int] | type[float]) -> float:
    if not _NUMBER.fullmatch(text.lower()):
        raise DarknetError(f"{name} must be a number, not {excerpt(text)}", place)
    value = float(text)
    if abs(value) > _LARGEST[kind]:
        raise DarknetError(f"{name} is too large: {excerpt(text)}", place)
    if kind is int and "e" in text.lower():
        cause = f"write {name}={text} as {int(value)}: Darknet stops reading at the e"
        raise DarknetError(cause, place)
    if kind(value) != value:
        warn(f"{name} takes a whole number, so {text} is read as {int(value)}", place)
    return kind(value)


def _choice(name: str, entry: Entry, choices: tuple[str, ...]) -> str:
    word = entry.value.lower()
    if word not in choices:
        hint = suggestion(word, choices) or f"; use one of {', '.join(choices)}"
        raise DarknetError(f"unknown {name} {excerpt(entry.value)}{hint}", entry.place)
    return word


def _activation(entry: Entry) -> str:
    word = entry.value.lower()
    meant = _OTHER_ACTIVATION_NAMES.get(word) or _choice("activation", entry, get_args(Activation))
    if meant != "relu" and (meant != word or entry.commented):
        written = f"{word} with a comment after it" if entry.commented else word
        raise DarknetError(
            f"Darknet reads activation={written} as relu. Write activation=relu for weights that "
            f"Darknet trained with this line, or else activation={meant} alone on the line",
            entry.place,
        )
    return meant
