"""Tells an input size that a person has typed into a cfg from one that `init` has put there.

Trained weights follow the first and ignore the second. So `init` notes its choice in a comment.
"""

import re
from collections.abc import Mapping

from darknet_py.cfg.plan import Plan, parse_plan
from darknet_py.cfg.sections import parse_sections

Size = dict[str, str]  # the text of each key in SIZE_KEYS

# The keys that decide how large an object looks to the network. Those of a group change together.
_GROUPS = (("width", "height"), ("tile",), ("letter_box",))
SIZE_KEYS = tuple(name for group in _GROUPS for name in group)
_NOTE = "# init chose"


def with_size_note(plan: Plan) -> Plan:
    """`plan` with its overrides written in, and with a note of those that set its size."""
    entries, noted = plan.net.section.entries, _noted_size(plan)
    for name in SIZE_KEYS:
        if not noted.keys() >= set(SIZE_KEYS) or (name in entries and entries[name].overridden):
            noted[name] = str(int(getattr(plan.net, name)))
    note = " ".join([_NOTE, *(f"{name}={noted[name]}" for name in SIZE_KEYS)])
    lines = [line for line in plan.text().splitlines() if not line.startswith(_NOTE)]
    return parse_plan([*lines, note], plan.path)


def size_keys_of(plan: Plan) -> list[str]:
    """The overrides that give another cfg this one's size."""
    return [f"net.{x}={int(value)}" for x in SIZE_KEYS if (value := getattr(plan.net, x))]


def written_size(plan: Plan) -> Size:
    """What the cfg's own lines say, whatever overrides there are."""
    entries = [x for name, x in plan.net.section.entries.items() if name in SIZE_KEYS]
    numbers = filter(None, (entry.place.line or entry.replaces for entry in entries))
    [net] = parse_sections(["[net]", *(plan.lines[number - 1] for number in numbers)], plan.path)
    return {name: net.entries[name].value if name in net.entries else "0" for name in SIZE_KEYS}


def edited_size(plan: Plan, earlier: Plan, earlier_written: Mapping[str, str]) -> Size:
    """The keys that a person has changed since the cfg was `earlier`, with their new values."""
    written, noted = written_size(plan), _noted_size(plan)
    unedited = [earlier_written, *([noted] if noted != _noted_size(earlier) else [])]
    return {
        name: written[name]
        for group in _GROUPS
        if not any(all(written[x] == size.get(x) for x in group) for size in unedited)
        for name in group
    }


def _noted_size(plan: Plan) -> Size:
    notes = " ".join(line for line in plan.lines if line.startswith(_NOTE))
    return dict(re.findall(r"(\w+)=(\d+)", notes))
