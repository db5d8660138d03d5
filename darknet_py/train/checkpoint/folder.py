"""The backup folder, where a run writes its checkpoints under Darknet's names."""

import re
import shutil
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from darknet_py.cfg.data_file import DataFile
from darknet_py.cfg.plan import Plan
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath, file_errors, require_writable
from darknet_py.weights.backups import DATED_FOLDER
from darknet_py.weights.format import read_seen
from darknet_py.weights.record import Record

_OWN_ENDINGS = (
    r"(?:_(\d+|last|best|final|ema)\.weights"
    r"|_last\.(?:next-)?state|_log\.csv|_tensorboard|\.anchors\.cfg)"
)
_LOCK_SECONDS = 2  # for the processes of a run that has just been killed to go
_MOST_RECORDED_IMAGES = 50_000  # reading more would hold up the first save for minutes


class BackupFolder:
    """Names a run's checkpoints, says when they are due, and keeps other runs' files safe."""

    def __init__(self, data: DataFile, plan: Plan, folder: Path | None = None) -> None:
        self._folder = folder or data.folder("backup")
        self._name = plan.name
        self._net, self._cfg = plan.net, plan.path
        self._own_files = re.escape(plan.name) + _OWN_ENDINGS
        is_long_detector_run = plan.heads and plan.net.max_batches >= 10000
        interval = plan.net.checkpoint_interval
        numbered = 10 * interval or (10000 if is_long_detector_run else 1000)
        self._numbered_every = data.count("saveweights", numbered)
        self._last_every = data.count("savelast", interval or 100)
        self.record = Record.of(plan, data.class_names(plan), self._folder / plan.name)
        with file_errors("write checkpoints here", self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            require_writable(self._folder)

    def record_images(self, images: Sequence[StrPath], earlier: Set[str]) -> None:
        """Note what the weights train on, so that no later round validates on it."""
        found = Fingerprints(decodes=False).of(
            images if len(images) <= _MOST_RECORDED_IMAGES else ()
        )
        digests = frozenset(one.file for one in found if one.file)
        self.record = replace(self.record, trained_on=digests | earlier)

    def path(self, tag: str | int) -> Path:
        return self._folder / f"{self._name}_{tag}.weights"

    def beside(self, ending: str) -> Path:
        """A file of this run that holds no weights, such as its log."""
        return self._folder / f"{self._name}{ending}"

    def due(self, before: int, iteration: int) -> list[str | int]:
        """The tags to save after a step from `before`. On n devices a step is n iterations."""

        def has_passed(period: int) -> bool:
            return iteration // period > before // period

        numbered = [iteration] if has_passed(self._numbered_every) else []
        # Darknet leaves out _last beside a numbered file. We need it, as only it has a state.
        return [*numbered, "last"] if numbered or has_passed(self._last_every) else []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run out. The system frees the lock even if this process is killed."""
        lock = FileLock(self._folder / f".{self._name}.lock")
        with file_errors("lock it", self._folder):
            try:
                lock.acquire(_LOCK_SECONDS)
            except Timeout:
                raise DarknetError(
                    f"another run is writing {self._name}'s checkpoints here; stop it, or give "
                    "this one another backup folder",
                    self._folder,
                ) from None
        try:
            written = "|".join([self._own_files, *(re.escape(x.name) for x in self.record.files)])
            for draft in self._folder.iterdir():  # of a run that was killed while it saved
                if re.fullmatch(rf"\.(?:{written})\.\d+\.part", draft.name):
                    draft.unlink()
            yield
        finally:
            lock.release()

    def set_aside_other_runs(self, start: Path | None, seen: int, is_exact: bool) -> Path | None:
        """Move what this run would overwrite to a dated subfolder, and return that if any.

        A run that continues from one of these files, after `seen` images, keeps its `_best` and
        its earlier checkpoints. Unless the resume `is_exact`, a copy of the log is kept as well.
        """
        with file_errors("move earlier checkpoints", self._folder):
            matches = (re.fullmatch(self._own_files, file.name) for file in self._folder.iterdir())
            tags = {self._folder / match[0]: match[1] or "" for match in matches if match}
            resumed = [file for file in tags if seen and start and start.samefile(file)]
            files = [f for f, tag in tags.items() if not resumed or self._is_at_risk(tag, seen)]
            staying = [*resumed, *(file for file in files if file.samefile(self._cfg))]
            if resumed and self.path("last") in files:
                companions = (f for f in tags if f.suffix.endswith("state") or tags[f] == "ema")
                files += companions
            if resumed and not is_exact and (log := self.beside("_log.csv")) in tags:
                files, staying = [*files, log], [*staying, log]
            if not files:
                return None
            aside = self._folder / datetime.now().strftime(DATED_FOLDER)
            aside.mkdir()
            # The record also stays, since it knows any copies of these weights too.
            for file in filter(Path.exists, self.record.files):
                shutil.copy2(file, aside / file.name)
            for file in files:
                # The command that started this run should work again if the run dies early.
                (shutil.copy2 if file in staying else shutil.move)(file, aside / file.name)
        return aside

    def _is_at_risk(self, tag: str, seen: int) -> bool:
        if tag.isdecimal():
            return int(tag) > self._net.iterations_done(seen)
        if tag == "last":
            try:
                return read_seen(self.path(tag)) > seen
            except DarknetError:  # not weights, so not ours to overwrite
                return True
        return tag == "final"
