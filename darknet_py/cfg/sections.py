"""The grammar of a cfg: sections of `key=value` lines, each knowing where it came from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from darknet_py.errors import DarknetError, Place, excerpt, raise_or_collect, warn
from darknet_py.files.io import StrPath

ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "soft": "softmax",
    "lrn": "normalization",
    "silence": "empty",
}


class Entry(NamedTuple):
    """The value of one `key=value` line, as text, and where it was written."""

    value: str
    place: Place
    commented: bool = False  # a comment follows on its line
    overridden: bool = False  # it comes from -set, not from the file
    replaces: int | None = None  # the number of the line that an override stands for


@dataclass
class Section:
    """A `[name]` line and the lines under it, before any value is interpreted."""

    name: str
    place: Place
    entries: dict[str, Entry] = field(default_factory=dict)
    stray_lines: list[Entry] = field(default_factory=list)  # those that are not key=value

    def place_of(self, key: str) -> Place:
        """The line that sets `key`, or the section's own if none does."""
        return self.entries[key].place if key in self.entries else self.place


class Shorthand(str):
    """An override that the user gave in a shorter form, such as -width 608, which errors quote."""

    typed: str


def shorthand(override: str, typed: str) -> Shorthand:
    text = Shorthand(override)
    text.typed = typed
    return text


def parse_sections(lines: Iterable[str], source: StrPath) -> list[Section]:
    sections: list[Section] = []
    for number, line in enumerate(lines, 1):
        place = Place(source, number)
        # Darknet deletes blanks even inside a value.
        text, *comment = re.split("[#;]", "".join(line.split()), maxsplit=1)
        if not text:
            continue
        if text.startswith("["):
            if not text.endswith("]"):
                raise_or_collect(f"{excerpt(line.strip())} should have the form [name]", place)
            sections.append(Section(_canonical(text[1:].removesuffix("]")), place))
        elif not sections:
            raise DarknetError(f"a cfg starts with [net], not {excerpt(line.strip())}", place)
        else:
            key, equals, value = text.partition("=")
            if not key or not equals:
                sections[-1].stray_lines.append(Entry(line.strip(), place))
                continue
            add_entry(sections[-1].entries, key.lower(), Entry(value, place, bool(comment)))
    return sections


def add_entry(entries: dict[str, Entry], key: str, entry: Entry) -> None:
    """Of two lines with one key the first wins, and an empty value is dropped, as in Darknet."""
    if not entry.value:
        warn(f"{key} has no value, so the line is ignored", entry.place)
    elif (first := entries.setdefault(key, entry)).value != entry.value:
        warn(f"{key} is already set on line {first.place.line}, which wins", entry.place)


def apply_override(sections: list[Section], override: str) -> None:
    """Apply `SECTION.KEY=VALUE` to every section of that name, or to the layer of that number."""
    place = Place(override.typed if isinstance(override, Shorthand) else f"-set {override}")
    match = re.fullmatch(r"(\w+)\.(\w+)=(.+)", "".join(override.split()))
    if not match:
        raise DarknetError("write SECTION.KEY=VALUE, such as net.batch=16", place)
    target, key, value = match.groups()
    chosen = [
        section
        for index, section in enumerate(sections, -1)
        if _canonical(target) in (section.name, str(index))
    ]
    if not chosen:
        raise DarknetError(f"the cfg has no section or layer {target}", place)
    for section in chosen:
        old = section.entries.get(key.lower())
        line = (old.place.line or old.replaces) if old else None
        section.entries[key.lower()] = Entry(value, place, overridden=True, replaces=line)


def rewritten(lines: Sequence[str], sections: Iterable[Section]) -> str:
    """`lines` with each overridden key in place of its line, or at the start of its section."""
    edited = list(lines)
    for section in sections:
        assert section.place.line
        for key, entry in section.entries.items():
            if entry.overridden and entry.replaces:
                edited[entry.replaces - 1] = f"{key}={entry.value}"
            elif entry.overridden:
                edited[section.place.line - 1] += f"\n{key}={entry.value}"
    return "\n".join(edited) + "\n"


def _canonical(name: str) -> str:
    return ALIASES.get(name.lower(), name.lower())
