"""NAME.model.json: the cfg and the names that give weights their meaning.

A record knows its weights by their SHA-256. So it still knows a file that has been renamed, and
does not know other bytes under the old name. It only ever grows, and it is written before the
weights, so a kill between the two leaves no weights without their record.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence, Set
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from darknet_py.cfg.plan import Plan, load_plan, parse_plan
from darknet_py.cfg.size_note import Size, written_size
from darknet_py.errors import DarknetError, warn, without_warnings
from darknet_py.files.documents import expecting, load_json
from darknet_py.files.io import (
    LATER_VERSION,
    file_errors,
    numbered_names,
    write_file,
    write_lines,
)
from darknet_py.weights.format import read_weights

RECORD_ENDING = ".model.json"
ANCHORS_CFG = ".anchors.cfg"
_VERSION = 1


class _Damaged(DarknetError):
    """A record that cannot be read. It may still hold all that is known of some weights."""


@dataclass(frozen=True)
class Record:
    """One cfg and its names, and the weights files that go with them."""

    path: Path = field(compare=False)
    names: list[str]
    written_size: Size  # in the cfg's file, before any overrides
    cfg: list[str]  # with the overrides written in
    weights: dict[str, int] = field(compare=False)  # each file's SHA-256 and its size in bytes
    # The digests of the image files of this run, and of the runs that it continues.
    trained_on: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, plan: Plan, names: Sequence[str], stem: Path, trained_on: Iterable[str] = ()
    ) -> "Record":
        """A record, without weights so far, that will be saved as STEM.model.json."""
        # A saved file holds every array, even those that training did not load.
        skipping = (x for x in plan.layers if x.dontload or x.dontloadscales)
        keys = [f"{x.index}.{key}=0" for x in skipping for key in ("dontload", "dontloadscales")]
        lines = (plan.with_keys(keys) if keys else plan).text().splitlines()
        path = Path(f"{stem}{RECORD_ENDING}")
        return cls(path, list(names), written_size(plan), lines, {}, frozenset(trained_on))

    def plan(self) -> Plan:
        with without_warnings():  # they were given before training
            plan = parse_plan(self.cfg, self.path)
        if len(self.names) != plan.classes:
            cause = f"it has {len(self.names)} names for {plan.classes} classes; make them agree"
            raise DarknetError(cause, self.path)
        return plan

    def add(self, pieces: Iterable[bytes]) -> None:
        """Save the record, with the weights file that consists of these pieces."""
        try:
            records = _read(self.path) if self.path.exists() else []
        except _Damaged as error:
            records = []
            names = map(Path, numbered_names(f"{self.path}.damaged"))
            with file_errors("move it aside", self.path):
                aside = self.path.rename(next(x for x in names if not x.exists()))
            warn(f"{error.cause}; it is now called {aside.name}", error.where)
        if not records or records[-1] != self:
            records.append(replace(self, weights={}))
        records[-1].weights.update([_fingerprint(pieces)])
        models = [{k: v for k, v in asdict(x).items() if k != "path"} for x in records]
        content = {"version": _VERSION, "models": models}
        text = json.dumps(content, indent=1, ensure_ascii=False, default=_on_one_line)
        write_file(self.path, text.encode(errors="backslashreplace") + b"\n")

    @property
    def files(self) -> list[Path]:
        """The record, and the copies of its cfg and names for programs that do not read it."""
        stem = str(self.path).removesuffix(RECORD_ENDING)
        return [self.path, Path(f"{stem}.trained.cfg"), Path(f"{stem}.trained.names")]

    def write_copies(self) -> None:
        for path, lines in zip(self.files[1:], (self.cfg, self.names), strict=True):
            write_lines(path, lines)


def find_record(weights: Path, *near: Path) -> Record | None:
    """The record of this very file, if it has one.

    It is sought beside the file, and beside the `near` files, such as its project's cfg. A folder
    called backup in those places is searched too, as people copy their best weights out of it.
    """
    if not os.path.isfile(weights):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        return None
    files = (weights, weights.resolve(), *near)
    folders = {x.resolve(): x for file in files for x in (file.parent, file.parent / "backup")}
    size, digest = weights.stat().st_size, cache(lambda: _fingerprint(_pieces(weights))[0])
    for folder in folders.values():
        # Two runs can give the same bytes under different names. The file's own run comes first.
        paths = sorted(folder.glob(f"[!.]*{RECORD_ENDING}"), reverse=True)
        paths.sort(key=lambda x: not weights.name.startswith(x.name.removesuffix(RECORD_ENDING)))
        for record in (record for path in paths for record in reversed(_read_or_warn(path))):
            if size in record.weights.values() and digest() in record.weights:
                return record
    return None


def record_checkpoints(
    paths: Iterable[Path], plan: Plan, names: Sequence[str], trained_on: Set[str]
) -> None:
    """Record `plan` and `names` for those of its checkpoints that have no record, and fit it."""
    for path in paths:
        stem = path.with_name(plan.name)
        try:
            if (earlier := Path(f"{stem}{RECORD_ENDING}")).exists():
                _read(earlier)
        except _Damaged as error:  # it may know that these weights have another cfg
            raise DarknetError(f"{error.cause}; correct it, or delete it", error.where) from None
        if find_record(path):
            continue
        try:
            weights = read_weights(path, plan)
            trained = load_plan(f"{stem}{ANCHORS_CFG}") if weights.version.is_stamped else plan
            weights.require(trained)
        except DarknetError:
            continue
        own = Record.of(trained, names, stem, trained_on)
        own.add(_pieces(path))
        own.write_copies()


def _read(path: Path) -> list[Record]:
    try:
        content = load_json(path)
        with expecting("a model's record", path):
            if int(content["version"]) <= _VERSION:
                return [
                    Record(
                        path,
                        [str(name) for name in model["names"]],
                        dict(model["written_size"]),
                        [str(line) for line in model["cfg"]],
                        dict(model["weights"]),
                        frozenset(str(model.get("trained_on", "")).split()),
                    )
                    for model in content["models"]
                ]
    except DarknetError as error:
        raise _Damaged(error.cause, error.where) from None
    raise DarknetError(LATER_VERSION, path)


def _read_or_warn(path: Path) -> list[Record]:
    try:
        return _read(path)
    except _Damaged as error:
        warn(f"{error.cause}; its weights are taken as having no cfg and names", error.where)
        return []


def _on_one_line(digests: frozenset[str]) -> str:
    return " ".join(sorted(digests))


def _pieces(path: Path) -> Iterable[bytes]:
    with file_errors("read it", path), path.open("rb") as file:
        yield from iter(partial(file.read, 2**20), b"")


def _fingerprint(pieces: Iterable[bytes]) -> tuple[str, int]:
    digest, size = hashlib.sha256(), 0
    for piece in pieces:
        digest.update(piece)
        size += len(piece)
    return digest.hexdigest(), size
