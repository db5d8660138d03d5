"""Plans a project's cfgs. One that the user has edited keeps its edits."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.plan import Plan, load_plan
from darknet_py.data.anchors import better_anchors, box_sizes
from darknet_py.errors import DarknetError, warn
from darknet_py.projects.init.architectures import Architecture, architecture_of
from darknet_py.projects.init.options import InitOptions
from darknet_py.projects.init.record import CfgRecord, InitRecord
from darknet_py.projects.layout import Files, digest_of, holds_other_lines
from darknet_py.projects.recipes.job import Job, iterations_for
from darknet_py.projects.recipes.recipe import FINETUNE, GUIDE, RECIPES, Recipe
from darknet_py.projects.recipes.run_time import Stopwatch
from darknet_py.system.files import numbered_names, read_lines

_SIZE = {"net.width", "net.height", "net.tile"}
_LENGTH = "net.max_batches"


class PlannedCfgs(NamedTuple):
    """The cfg that this run of `init` is about, and what is to be written for all of them."""

    plan: Plan
    recipe: Recipe
    files: Files
    records: dict[str, CfgRecord]


def plan_cfgs(
    path: Path, model: Architecture, record: InitRecord, options: InitOptions, watch: Stopwatch
) -> PlannedCfgs:
    """The cfg at `path` takes the `options`. The project's other cfgs only follow the dataset."""
    if (options.epochs or options.minutes) and _LENGTH in _by_key(options.overrides):
        raise DarknetError("give only one of -epochs, -minutes and -set net.max_batches")
    files, records, old = {}, dict(record.cfgs), read_lines(path) if path.exists() else []
    known = records.get(path.name) or CfgRecord("", [], (GUIDE if old else FINETUNE).name)
    if options.recipe and options.recipe != known.recipe:
        # The two recipes' anchors differ, so neither cfg can run the other's weights.
        if old:
            files[aside := _aside(path, known.recipe)] = old
            warn(f"it is written anew; weights that it has trained need {aside.name}", path)
        known = CfgRecord(digest_of(old), [], options.recipe)
    chosen, records[path.name] = _fitted(path, model, known, options, watch)
    files[path] = chosen.text().splitlines()
    for name, other in record.cfgs.items():
        if name != path.name and (cfg := path.with_name(Path(name).name)).is_file():
            its_model = architecture_of(cfg, record.stem)
            plan, records[name] = _fitted(cfg, its_model, other, InitOptions(), watch)
            files[cfg] = plan.text().splitlines()
    return PlannedCfgs(chosen, RECIPES[known.recipe], files, records)


def _fitted(
    path: Path, model: Architecture | None, known: CfgRecord, options: InitOptions, watch: Stopwatch
) -> tuple[Plan, CfgRecord]:
    """A cfg that the user has not edited is written anew, with the choices of earlier runs."""
    recipe = RECIPES[known.recipe]
    if not model or (path.exists() and digest_of(read_lines(path)) != known.digest):
        return _edited(load_plan(path), recipe, options, watch), known

    chosen = _by_key([*known.overrides, *options.overrides])
    if options.epochs or options.minutes:
        chosen.pop(_LENGTH, None)
    is_resized = not _SIZE.isdisjoint(_by_key(options.overrides))
    kept = _trained_size(path) if recipe.starts_from_detector and not is_resized else []
    start = model.with_all_weights() if recipe.starts_from_detector else model

    def for_epochs(epochs: float | None) -> Plan:
        job = replace(watch.job, epochs=epochs)
        return recipe.for_dataset(start.template, start.is_trained, job, [*kept, *chosen.values()])

    epochs = _epochs(for_epochs, options, watch) or known.epochs
    plan = for_epochs(epochs)
    plan = plan.with_keys(anchors := _anchors(plan, watch.job, options))
    overrides = list((chosen | _by_key(anchors)).values())
    return plan, CfgRecord(digest_of(plan.text().splitlines()), overrides, recipe.name, epochs)


def _edited(plan: Plan, recipe: Recipe, options: InitOptions, watch: Stopwatch) -> Plan:
    """`plan` with the class count, and with only what this run's options ask for."""
    job, given = watch.job, _by_key(options.overrides)
    if plan.classes != job.classes:
        plan = plan.with_keys([*class_keys(plan, job.classes), *recipe.class_keys(plan, job)])
    plan = plan.with_keys(options.overrides)
    if ("net.width" in given) != ("net.height" in given):
        plan = plan.with_keys(recipe.size_keys(plan, job))

    def with_schedule(longer: Plan) -> Plan:
        return longer.with_keys([*recipe.schedule_keys(longer.net), *options.overrides])

    def for_epochs(epochs: float) -> Plan:
        length = iterations_for(epochs, len(job.samples(plan.net)), plan.net.batch)
        return with_schedule(plan.with_keys([f"{_LENGTH}={length}"]))

    if epochs := _epochs(for_epochs, options, watch):
        plan = for_epochs(epochs)
    elif _LENGTH in given:
        plan = with_schedule(plan)
    return plan.with_keys(_anchors(plan, job, options))


def _epochs(
    plan_for: Callable[[float], Plan], given: InitOptions, watch: Stopwatch
) -> float | None:
    """The length that -epochs or -minutes asks for."""
    return watch.fit_epochs(60 * given.minutes, plan_for) if given.minutes else given.epochs


def _anchors(plan: Plan, job: Job, options: InitOptions) -> list[str]:
    if not options.fits_anchors:
        return []
    return better_anchors(box_sizes(job.samples(plan.net), plan), plan)


def _trained_size(cfg: Path) -> list[str]:
    """The overrides that keep a cfg's size once it has weights, which have learnt that scale."""
    backups = (cfg.parent / "backup").glob(f"{cfg.stem}_*.weights")
    if not (cfg.exists() and any(backups)):
        return []
    net = load_plan(cfg).net
    # Without keep_boxes it is the guide's cfg, which is being replaced along with its weights.
    return [f"net.width={net.width}", f"net.height={net.height}"] if net.keep_boxes else []


def _by_key(overrides: Iterable[str]) -> dict[str, str]:
    """The last override of each key."""
    return {override.partition("=")[0].strip(): override for override in overrides}


def _aside(path: Path, recipe: str) -> Path:
    """A name for a cfg that is replaced. Checkpoints go by the part before the first dot."""
    names = (f"{name}.cfg" for name in numbered_names(f"{path.stem}.{recipe}"))
    return next(x for x in map(path.with_name, names) if not holds_other_lines(x, read_lines(path)))
