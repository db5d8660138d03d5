"""The weights of a project's earlier rounds: they keep their meaning, and the next starts there."""

from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.data_file import class_numbers, load_data_file
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.errors import DarknetError
from darknet_py.projects.init.names import moved_class
from darknet_py.projects.init.previous import PreviousProject
from darknet_py.weights.backups import checkpoints_in, dated_folders
from darknet_py.weights.model import known_model
from darknet_py.weights.official import OFFICIAL_FILES
from darknet_py.weights.record import find_record, record_checkpoints
from darknet_py.weights.transfer import carried_over


class Round(NamedTuple):
    """The latest run of one cfg."""

    weights: Path  # its best
    trained_on: frozenset[str]
    unfinished: Path | None  # the weights that resume it, if it has not come to its end

    def can_continue_in(self, plan: Plan, names: list[str]) -> bool:
        """The cfg may have been given other layers since."""
        with suppress(DarknetError):
            model = known_model(self.weights)
            return bool(model and carried_over(model, plan, names))
        return False


def record_earlier_weights(project: PreviousProject, trained_on: Set[str]) -> None:
    """Gives weights from before version 0.5.0 a record, while their cfg and names are unchanged."""
    for cfg in project.cfgs:
        if paths := _weights_of(cfg, project):
            plan = load_plan(cfg)
            record_checkpoints(paths, plan, _trained_names(plan, paths, project), trained_on)


def _weights_of(cfg: Path, project: PreviousProject) -> list[Path]:
    """Its last run's checkpoints, and the other weights that are known to be newer than it."""
    edited = max(_time_of(x) for x in (cfg, project.names_file) if x.exists())
    other_cfgs = {x.name.split(".")[0] for x in project.root.glob("*.cfg")} - {cfg.stem}
    paths: list[Path] = []
    for backup in _backup_folders(project):
        paths += checkpoints_in(backup, cfg.stem).values()
        renamed = (x for x in backup.glob("[!.]*.weights") if x not in paths and x.is_file())
        ours = (x for x in renamed if other_cfgs.isdisjoint([x.stem, x.stem.rpartition("_")[0]]))
        paths += [x for x in ours if _time_of(cfg) < _time_of(x) and x.name not in OFFICIAL_FILES]
        # A file that is newer than its dated folder is a copy, whose time says nothing.
        for folder, moved in dated_folders(backup).items():
            older = checkpoints_in(folder, cfg.stem).values()
            paths += [x for x in older if edited < _time_of(x) <= moved.timestamp()]
    return paths


def _trained_names(plan: Plan, weights: list[Path], project: PreviousProject) -> list[str]:
    """The names file's, unless it has been reordered since. It may have new classes already."""
    names, written = project.names, project.record.names
    if moved_class(written, names) and _time_of(project.names_file) > max(map(_time_of, weights)):
        names = written
    lists = names, written, class_numbers(plan)
    return next(x[: plan.classes] for x in lists if len(x) >= plan.classes)


def _time_of(path: Path) -> float:
    return path.stat().st_mtime


def latest_rounds(project: PreviousProject) -> dict[Path, Round]:
    """For each of the project's cfgs that has been trained."""
    backups = _backup_folders(project)
    # A run that was stopped before its first save has left the earlier one in a dated folder.
    folders = [*backups, *(folder for backup in backups for folder in dated_folders(backup))]
    rounds = {}
    for cfg in project.cfgs:
        runs = (checkpoints_in(folder, cfg.stem) for folder in folders)
        for run, tag in ((x, tag) for x in runs for tag in ("best", "final", "last") if tag in x):
            if record := find_record(run[tag]):
                is_unfinished = "final" not in run and run[tag].parent in backups
                rounds[cfg] = Round(
                    run[tag], record.trained_on, run.get("last") if is_unfinished else None
                )
                break
    return rounds


def _backup_folders(project: PreviousProject) -> list[Path]:
    """The one that the .data file names, and the usual one, which it may have named before."""
    folders = [project.root / "backup"]
    with suppress(DarknetError):  # `check` reports it
        folders.insert(0, load_data_file(project.root / project.record.data).folder("backup"))
    return [*{x.resolve(): x for x in folders}.values()]
