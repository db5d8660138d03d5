"""LabelImg's classes.txt, which says what the numbers in a folder's label files mean."""

from collections.abc import Collection, Sequence
from pathlib import Path

from darknet_py.cfg.class_names import are_numbers, matching_classes, some_names
from darknet_py.cfg.data_file import read_names
from darknet_py.datasets.formats import ultralytics
from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import write_lines
from darknet_py.files.outputs import TEXT, Outputs

CLASS_LIST = "classes.txt"
_LEVELS = 2  # as from labels/train up to the dataset's own folder


class ClassList:
    """The classes of one folder's labels, and the number that each of a detector's has there.

    The list is the folder's own, or else that of the project round it, or else `fallback`. It only
    ever grows at its end, by the `wanted` classes that it lacks, so no label changes its meaning.
    """

    def __init__(
        self,
        folder: Path,
        names: Sequence[str],
        wanted: Collection[int],
        fallback: Sequence[str],
        outputs: Outputs,
    ) -> None:
        self.path = folder / CLASS_LIST
        own = _distinct(read_names(self.path)) if self.path.is_file() else []
        names = _distinct(names)
        old = _distinct(_project_names(folder, fallback)) if are_numbers(own) else own
        # How many classes the labels that exist are known to have. Without a list that is 0.
        self.known = len(old)
        old = old or _distinct(fallback)
        if are_numbers(old):
            old = names
        if are_numbers(names) or are_numbers(own):  # a class without a name keeps its number
            numbered = max((x for x in (names, own) if are_numbers(x)), key=len)
            old = [*old, *numbered[len(old) :]]
        self.numbers = matching_classes(names, old)
        added = [number for number in sorted(wanted) if number not in self.numbers]
        self.numbers |= {number: place for place, number in enumerate(added, len(old))}
        self._added = [names[number] for number in added]
        self.names = _distinct([*old, *self._added])
        self._is_saved = self.names == own
        if not self._is_saved:
            outputs.claim(self.path, TEXT)

    def save(self) -> None:
        """Write the list, unless it is as it should be. Call this before writing a label."""
        if self._is_saved:
            return
        write_lines(self.path, self.names)
        self._is_saved = True
        if self._added:
            warn(f"the detector's {some_names(self._added)} are added at its end", self.path)


def _project_names(folder: Path, preferred: Sequence[str]) -> list[str]:
    """The names in the nearest folder that has any, from `folder` up."""
    for place in (folder.resolve(), *folder.resolve().parents[:_LEVELS]):
        files = [x for x in (place / CLASS_LIST, *sorted(place.glob("[!.]*.names"))) if x.is_file()]
        # A model's names lie beside its weights, and say nothing about the labels.
        files = [x for x in files if not x.with_suffix(".weights").exists()]
        found = {x: read_names(x) for x in files}
        if (yaml := place / "data.yaml").is_file():
            found[yaml] = ultralytics.names_in(yaml)
        if found := {path: names for path, names in found.items() if not are_numbers(names)}:
            if list(preferred) in found.values():
                return list(preferred)
            longest = max(found, key=lambda path: len(found[path]))
            for path, names in found.items():
                if names != found[longest][: len(names)]:
                    cause = f"{path} and {longest} number the classes differently"
                    raise DarknetError(f"{cause}; copy the right one here", folder / CLASS_LIST)
            return found[longest]
    return []


def _distinct(names: Sequence[str]) -> list[str]:
    """LabelImg and CVAT know a class by its name, so a blank or repeated one gets its number."""
    distinct: dict[str, None] = {}
    for number, name in enumerate(names):
        unique = name or str(number)
        while unique in distinct:
            unique += f" ({number})"
        distinct[unique] = None
    return list(distinct)
