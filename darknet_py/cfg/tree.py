"""A tree file, which arranges a network's classes from the general to the specific (YOLO9000)."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from darknet_py.errors import DarknetError, Place, excerpt
from darknet_py.files.io import read_lines
from darknet_py.files.paths import locate

ROOT = -1  # the parent of the most general classes


class Node(NamedTuple):
    """One class of a tree."""

    label: str
    parent: int


@dataclass(frozen=True, eq=False)
class Tree:
    """The tree that a layer names. It is read on first use, so that `info` needs only the cfg."""

    path: Path
    classes: int  # how many the layer has
    place: Place  # of the line that names it

    @classmethod
    def named(cls, entry: str, classes: int, place: Place, cfg: Path) -> "Tree":
        """Darknet's cfgs lie in cfg/ and name data/9k.tree, so the folder above is tried too."""
        folder = cfg.absolute().parent
        return cls(locate(entry, folder, folder.parent).absolute(), classes, place)

    def require(self) -> None:
        """Raise now if the file is missing or does not fit the layer."""
        _ = self.nodes

    @cached_property
    def nodes(self) -> list[Node]:
        """One for each class, in the order of the layer's outputs."""
        if not self.path.is_file():
            cause = f"there is no file {self.path}; use the tree that the weights were trained with"
            raise DarknetError(cause, self.place)
        nodes: list[Node] = []
        for number, line in enumerate(read_lines(self.path, expected="the tree"), 1):
            if line.strip():
                nodes.append(_node(line, len(nodes), Place(self.path, number)))
        if len(nodes) != self.classes:
            cause = f"holds {len(nodes)} classes, but the layer at {self.place} has {self.classes}"
            raise DarknetError(cause, self.path)
        return nodes

    @cached_property
    def group_sizes(self) -> list[int]:
        """The lengths of the runs of classes with one parent. Each run shares a softmax."""
        return [len(list(run)) for _, run in groupby(node.parent for node in self.nodes)]

    @property
    def leaves(self) -> tuple[int, ...]:
        parents = {node.parent for node in self.nodes}
        return tuple(number for number in range(self.classes) if number not in parents)


def _node(line: str, number: int, place: Place) -> Node:
    match = re.fullmatch(r"\s*(\S+)(?:\s+(-?[0-9]{1,9}))?\s*", line)
    if not match:
        cause = f"{excerpt(line.strip())} should be a label and its parent's number, such as dog 3"
        raise DarknetError(cause, place)
    parent = int(match[2] or ROOT)
    if not ROOT <= parent < number:
        cause = f"the parent of class {number} must be an earlier class or -1, not {parent}"
        raise DarknetError(cause, place)
    return Node(match[1], parent)
