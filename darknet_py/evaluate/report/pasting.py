"""The best threshold of each class, in the forms that a command and `Detector` take."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from darknet_py.cfg.class_thresholds import DEFAULT_THRESH

FEWEST_TRUTHS = 10  # with fewer, a class's best threshold is mostly chance


class Pasteable(NamedTuple):
    """One set of thresholds, written twice. Classes that it leaves out keep the default."""

    flag: str  # such as -thresh 0.25,mask=0.58
    argument: str  # such as conf={"mask": 0.58}


def pasteable(thresholds: Mapping[int, float], names: Sequence[str]) -> Pasteable:
    """A class goes by its number wherever its name would be misread."""
    words, entries = [f"{DEFAULT_THRESH}"], []
    for class_id, threshold in thresholds.items():
        name = names[class_id]
        is_clear = bool(name) and name.isprintable() and names.count(name) == 1
        # Between double quotes, these characters mean themselves in sh, cmd and PowerShell alike.
        is_plain = is_clear and name == name.strip() and re.fullmatch(r"[\w .'/()+:-]+", name)
        words.append(f"{name if is_plain else _number(class_id, names)}={threshold:.2f}")
        key = json.dumps(name, ensure_ascii=False) if is_clear else class_id
        entries.append(f"{key}: {threshold:.2f}")
    value = ",".join(words)
    quote = '"' if re.search("[ '()]", value) else ""
    return Pasteable(f"-thresh {quote}{value}{quote}", f"conf={{{', '.join(entries)}}}")


def _number(class_id: int, names: Sequence[str]) -> str:
    """Text that is a class's name always means that class, so zeros set the number apart."""
    text = str(class_id)
    while text in names:
        text = f"0{text}"
    return text
