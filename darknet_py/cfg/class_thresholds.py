"""The score that a box must exceed: one for all classes, or one for each."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import NamedTuple

from darknet_py.cfg.class_filter import ClassFilter, class_ids, typed_classes
from darknet_py.errors import DarknetError, excerpt

DEFAULT_THRESH = 0.25


class ByClass(NamedTuple):
    """Thresholds that differ between the classes."""

    default: float  # of the classes that the user did not name
    values: tuple[float, ...]  # of every class


Threshold = float | ByClass
# As Python's callers give it: a number, a dict by name or by number, or the text of -thresh.
Conf = float | Mapping[str, float] | Mapping[int, float] | Mapping[str | int, float] | str


def lowest(thresh: Threshold) -> float:
    return min(thresh.values) if isinstance(thresh, ByClass) else thresh


def default_of(thresh: Threshold) -> float:
    return thresh.default if isinstance(thresh, ByClass) else thresh


def exceptions(thresh: Threshold) -> dict[int, float]:
    """The thresholds that are not the default, by class."""
    values = thresh.values if isinstance(thresh, ByClass) else ()
    return {number: value for number, value in enumerate(values) if value != default_of(thresh)}


class TypedThreshold(NamedTuple):
    """Text such as 0.25,mask=0.58, which can be read before the classes are known."""

    default: float | None = None
    classes: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "TypedThreshold":
        """A name may hold commas, so only the comma after a value ends an entry."""
        pieces, classes, start = text.split(","), [], 0
        default = _fraction(pieces[0])
        if default is not None:
            pieces.pop(0)
        for end, piece in enumerate(pieces, 1):
            if "=" in piece:
                name, _, last = ",".join(pieces[start:end]).rpartition("=")
                if (value := _fraction(last)) is None:
                    break
                classes.append((name, value))
                start = end
        if pieces[start:]:
            wanted = "a number from 0 to 1, or such numbers by class as in 0.25,mask=0.58"
            raise DarknetError(f"needs {wanted}, not {excerpt(text)}")
        return cls(default, tuple(classes))

    def resolved(self, names: Sequence[str], default: float = DEFAULT_THRESH) -> Threshold:
        entries = [([*typed_classes([name], names)], value) for name, value in self.classes]
        return _by_class(default if self.default is None else self.default, entries, names)


def threshold_of(conf: Conf, names: Sequence[str], default: float = DEFAULT_THRESH) -> Threshold:
    """Checks a caller's `conf`. The classes that it leaves out get the `default`."""
    if isinstance(conf, str) and "=" in conf:
        try:
            typed = TypedThreshold.parse(conf)
        except DarknetError as error:
            raise DarknetError(f"conf {error.cause}") from None
        return typed.resolved(names, default)
    if isinstance(conf, Mapping):
        entries = [(key, require_fraction(f"conf[{key!r}]", x)) for key, x in conf.items()]
        return _by_class(default, entries, names)
    return require_fraction("conf", conf)


def require_fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise DarknetError(f"{name} lies between 0 and 1, so it cannot be {value!r}")
    return float(value)


def _by_class(
    default: float, entries: Iterable[tuple[ClassFilter, float]], names: Sequence[str]
) -> Threshold:
    own: dict[int, float] = {}
    for classes, value in entries:
        for number in class_ids(classes, names):
            if own.setdefault(number, value) != value:
                cause = f"{excerpt(names[number])} has two thresholds, {own[number]} and {value}"
                raise DarknetError(cause)
    if set(own.values()) <= {default}:
        return default
    return ByClass(default, tuple(own.get(number, default) for number in range(len(names))))


def _fraction(text: str) -> float | None:
    try:
        return float(text) if 0 <= float(text) <= 1 else None
    except ValueError:
        return None
