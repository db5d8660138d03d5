"""The weights that a run writes to its backup folder, under Darknet's names."""

import re
import shutil
import tempfile
from datetime import datetime
from pathlib import Path

from darknet_py.cfg.data_file import DataFile
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError
from darknet_py.files import explained
from darknet_py.weights import read_seen


class Checkpoints:
    def __init__(self, data: DataFile, plan: Plan) -> None:
        self._folder = data.folder("backup")
        self._name = plan.name
        self._net = plan.net
        is_long_detector_run = plan.heads and plan.net.max_batches >= 10000
        self._numbered_every = data.count("saveweights", 10000 if is_long_detector_run else 1000)
        self._last_every = data.count("savelast", 100)
        with explained("write checkpoints here", self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()

    def path(self, tag: str | int) -> Path:
        return self._folder / f"{self._name}_{tag}.weights"

    def due(self, iteration: int) -> list[Path]:
        paths = [self.path("final")] if iteration == self._net.max_batches else []
        if iteration % self._numbered_every == 0:
            paths.append(self.path(iteration))
        # Darknet keeps no _last where the numbered files come at least as often.
        if iteration % self._last_every == 0 and self._numbered_every > self._last_every:
            paths.append(self.path("last"))
        return paths

    def set_aside_other_runs(self, start: Path | None, seen: int) -> Path | None:
        """Move what this run would overwrite to a dated subfolder, and return that if any.

        A run that continues from one of these files, after `seen` images, keeps its `_best` and
        the files of its own past.
        """
        pattern = re.compile(rf"{re.escape(self._name)}_(\d+|last|best|final|ema)\.weights")
        with explained("move earlier checkpoints", self._folder):
            matches = (pattern.fullmatch(file.name) for file in self._folder.iterdir())
            tags = {self.path(match[1]): match[1] for match in matches if match}
            resumed = [file for file in tags if seen and start and start.samefile(file)]
            files = [f for f, tag in tags.items() if not resumed or self._is_at_risk(tag, seen)]
            if not files:
                return None
            aside = self._folder / datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")
            aside.mkdir()
            for file in files:
                # The command that started this run should work again if the run dies early.
                (shutil.copy2 if file in resumed else shutil.move)(file, aside / file.name)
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
