"""Plans a project's cfgs. One that the user has edited keeps its edits."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.cfg.size_note import SIZE_KEYS, size_keys_of, with_size_note
from darknet_py.data.anchors import better_anchors, box_sizes
from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import numbered_names, read_lines
from darknet_py.projects.init.architectures import Architecture, architecture_of
from darknet_py.projects.init.options import InitOptions
from darknet_py.projects.init.record import CfgRecord, InitRecord
from darknet_py.projects.layout import Files, digest_of, holds_other_lines
from darknet_py.projects.recipes.job import Job, iterations_for
from darknet_py.projects.recipes.recipe import FINETUNE, GUIDE, RECIPES, Recipe
from darknet_py.projects.recipes.run_time import RunTimer

_SIZE = {f"net.{name}" for name in SIZE_KEYS}
_LENGTH = "net.max_batches"


class PlannedCfgs(NamedTuple):
    """The cfg that this run of `init` is about, and what is to be written for all of them."""

    plan: Plan
    recipe: Recipe
    files: Files
    records: dict[str, CfgRecord]

    @property
    def size_overrides(self) -> list[str]:
        """Those by which the user has chosen this cfg's size."""
        *_, chosen = self.records.values()
        return [x for key, x in _by_key(chosen.overrides).items() if key in _SIZE]


def plan_cfgs(
    path: Path,
    model: Architecture,
    record: InitRecord,
    trained: Collection[Path],
    options: InitOptions,
    timer: RunTimer,
) -> PlannedCfgs:
    """The cfg at `path` takes the `options`. The project's other cfgs only follow the dataset.

    Those that have been `trained` keep their size, which the next round's start has learnt.
    """
    if (options.epochs or options.minutes) and _LENGTH in _by_key(options.overrides):
        raise DarknetError("give only one of -epochs, -minutes and -set net.max_batches")
    files, records, old = {}, dict(record.cfgs), read_lines(path) if path.exists() else []
    known = records.pop(path.name, None) or CfgRecord("", [], (GUIDE if old else FINETUNE).name)
    if options.recipe and options.recipe != known.recipe:
        if old:  # it may hold edits
            files[aside := _aside(path, known.recipe)] = old
            warn(f"it is written anew, and the old one is kept as {aside.name}", path)
        known, trained = CfgRecord(digest_of(old), [], options.recipe), {*trained} - {path}
    # The chosen cfg is the record's last, so that it is the next run's default.
    chosen, known = _fitted(path, model, known, path in trained, options, timer)
    records[path.name] = known._replace(source=_as_stored(model.source, path.parent))
    files[path] = chosen.text().splitlines()
    for name, other in record.cfgs.items():
        if name != path.name and (cfg := path.with_name(Path(name).name)).is_file():
            its_model = architecture_of(cfg, record)
            plan, records[name] = _fitted(
                cfg, its_model, other, cfg in trained, InitOptions(), timer
            )
            files[cfg] = plan.text().splitlines()
    return PlannedCfgs(chosen, RECIPES[known.recipe], files, records)


def _fitted(
    path: Path,
    model: Architecture,
    known: CfgRecord,
    is_trained: bool,
    options: InitOptions,
    timer: RunTimer,
) -> tuple[Plan, CfgRecord]:
    """A cfg that the user has not edited is written anew, with the choices of earlier runs."""
    recipe = RECIPES[known.recipe]
    if path.exists() and digest_of(read_lines(path)) != known.digest:
        return _edited(load_plan(path), recipe, options, timer), known

    chosen = _by_key([*known.overrides, *options.overrides])
    if options.epochs or options.minutes:
        chosen.pop(_LENGTH, None)
    start = model.with_all_weights() if recipe.starts_from_detector else model
    kept = _unmirrored(timer.job)
    is_resized = not _SIZE.isdisjoint(_by_key({*options.overrides} - {*known.overrides}))
    if model.is_branch or (model.keeps_size and not is_resized):
        kept += size_keys_of(start.template)
    elif is_trained and not is_resized:
        kept += size_keys_of(load_plan(path))

    def for_epochs(epochs: float | None) -> Plan:
        job = replace(timer.job, epochs=epochs)
        return recipe.for_dataset(start.template, start.is_trained, job, [*kept, *chosen.values()])

    epochs = _epochs(for_epochs, options, timer) or known.epochs
    plan = for_epochs(epochs)
    plan = with_size_note(plan.with_keys(anchors := _anchors(plan, timer.job, options)))
    overrides, digest = list((chosen | _by_key(anchors)).values()), digest_of(plan.lines)
    return plan, known._replace(digest=digest, overrides=overrides, epochs=epochs)


def _edited(plan: Plan, recipe: Recipe, options: InitOptions, timer: RunTimer) -> Plan:
    """`plan` with the class count, and with only what this run's options ask for."""
    job, given = timer.job, _by_key(options.overrides)
    if plan.classes != job.classes:
        plan = plan.with_keys([*class_keys(plan, job.classes), *recipe.class_keys(plan, job)])
    if "flip" not in plan.net.section.entries:
        plan = plan.with_keys(_unmirrored(job))
    plan = plan.with_keys(options.overrides)
    if ("net.width" in given) != ("net.height" in given):
        plan = plan.with_keys(recipe.size_keys(plan, job))

    def with_schedule(longer: Plan) -> Plan:
        return longer.with_keys([*recipe.schedule_keys(longer.net), *options.overrides])

    def for_epochs(epochs: float) -> Plan:
        length = iterations_for(epochs, len(job.samples(plan.net)), plan.net.batch)
        return with_schedule(plan.with_keys([f"{_LENGTH}={length}"]))

    if epochs := _epochs(for_epochs, options, timer):
        plan = for_epochs(epochs)
    elif _LENGTH in given:
        plan = with_schedule(plan)
    plan = plan.with_keys(_anchors(plan, job, options))
    return plan if given.keys().isdisjoint(_SIZE) else with_size_note(plan)


def _unmirrored(job: Job) -> list[str]:
    return ["net.flip=0"] if job.sided_class else []


def _epochs(plan_for: Callable[[float], Plan], given: InitOptions, timer: RunTimer) -> float | None:
    """The length that -epochs or -minutes asks for."""
    return timer.fit_epochs(60 * given.minutes, plan_for) if given.minutes else given.epochs


def _anchors(plan: Plan, job: Job, options: InitOptions) -> list[str]:
    if not options.fits_anchors:
        return []
    return better_anchors(box_sizes(job.samples(plan.net), plan), plan)


def _as_stored(file: Path | None, root: Path) -> str:
    """Relative to the project, unless it lies outside."""
    if not file:
        return ""
    file, root = file.resolve(), root.resolve()
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()


def _by_key(overrides: Iterable[str]) -> dict[str, str]:
    """The last override of each key."""
    return {override.partition("=")[0].strip(): override for override in overrides}


def _aside(path: Path, recipe: str) -> Path:
    """A name for a cfg that is replaced. Checkpoints go by the part before the first dot."""
    names = (f"{name}.cfg" for name in numbered_names(f"{path.stem}.{recipe}"))
    return next(x for x in map(path.with_name, names) if not holds_other_lines(x, read_lines(path)))
