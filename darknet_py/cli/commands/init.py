"""`init`."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from darknet_py.cfg.data_file import load_data_file, load_names
from darknet_py.cfg.lint import TRAINING_EXTENSION
from darknet_py.cfg.plan import Plan
from darknet_py.cli.commands.check import show, training_device
from darknet_py.cli.output.terminal import say
from darknet_py.cli.parser import command_line, size_overrides
from darknet_py.data.dataset import Dataset
from darknet_py.data.label_rows import EXTRA_COLUMNS
from darknet_py.datasets.fates import IN_USE, Fate
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.datasets.reading import Choices
from darknet_py.errors import counted, excerpt
from darknet_py.processes.allocator import keep_freed_memory
from darknet_py.progress import progress_bar
from darknet_py.projects.check.project import check_project
from darknet_py.projects.init.ledger import Row
from darknet_py.projects.init.options import InitOptions
from darknet_py.projects.init.project import NewProject, init_project
from darknet_py.projects.recipes.models import suited_model, usual_seconds
from darknet_py.projects.recipes.recipe import GUIDE
from darknet_py.projects.unlisted import UNLISTED_IMAGES
from darknet_py.weights.official import OFFICIAL_FILES, download_folder

# `init` has just spoken of the images and the columns, and the cfg explains the recipe's keys.
_KNOWN_FINDINGS = (UNLISTED_IMAGES, EXTRA_COLUMNS, TRAINING_EXTENSION)
_MOST_LISTED = 6
_QUICK_SECONDS = 120  # a longer run gets advice on how to shorten it


def run(arguments: Namespace) -> int:
    device = arguments.device.strip(",").split(",")[0]  # each of several trains a whole batch
    description = training_device(device, arguments.precision)
    options = InitOptions(
        model=arguments.model,
        freeze=arguments.freeze,
        names=load_names(arguments.names) if arguments.names else None,
        recipe=arguments.recipe,
        epochs=arguments.epochs,
        minutes=arguments.minutes,
        is_on_gpu=description.startswith("cuda"),
        time_training=partial(_time_training, device, arguments.precision),
        fits_anchors=arguments.anchors,
        seed=arguments.seed or 0,
        overrides=size_overrides(arguments),
        overwrite=arguments.overwrite,
        choices=Choices(*(getattr(arguments, flag) for flag in Choices._fields)),
    )
    fingerprints = Fingerprints(not arguments.quick, progress_bar)
    project = init_project(arguments.dir, options, fingerprints)
    _show_choices(project)
    _show_ledger(project.ledger)
    files, label_files = project.written
    written = [path.name for path in files]
    written += [counted(label_files, "label file")] if label_files else []
    summary = f"Wrote in {project.data.parent}: {', '.join(written)}."
    say(f"\n{summary if written else 'Nothing has changed.'}\n")

    result = check_project(
        project.data, project.cfg, fingerprints=fingerprints, progress=progress_bar
    )
    result.findings = [one for one in result.findings if one.code not in _KNOWN_FINDINGS]
    show(result)

    if not result.count("error"):
        _show_length(project)
        if arguments.minutes or not arguments.quick:
            _show_time(project, description)
    goal = "continue from the last round's model" if project.earlier else "train"
    say(f"\nCorrect the errors, then {goal}:" if result.count("error") else f"\nTo {goal}:")
    _show_training(project, arguments)
    if project.model.is_branch:
        _show_merging(project)
    return 1 if result.count("error") else 0


def _time_training(
    device: str, precision: str, plan: Plan, dataset: Dataset, seconds: float
) -> float:
    from darknet_py.nn.device.choice import choose_compute
    from darknet_py.train.speed import seconds_per_image

    keep_freed_memory()  # as training will
    compute = choose_compute(device, precision, training=True)
    return seconds_per_image(plan, dataset, compute, seconds)


def _show_length(project: NewProject) -> None:
    net = project.cfgs.plan.net
    epochs = net.images_in_run / len(project.timer.job.samples(net))
    iterations = f"{counted(net.max_batches, 'iteration')} of {net.batch} images"
    tiles = f" on tiles of {net.tile}" if net.tile else ""
    say(f"\nThe run: {iterations}, or {epochs:,.1f} epochs, at {net.width}x{net.height}{tiles}.")
    if (sided := project.timer.job.sided_class) and not net.flip:
        say(f"Images are not mirrored, which would change {excerpt(sided)}; -set net.flip=1 does.")
    if project.cfgs.recipe is GUIDE:
        say("It follows Darknet's guide. -recipe finetune learns far more in a short run.")


def _show_time(project: NewProject, device: str) -> None:
    plan = project.cfgs.plan
    seconds = project.timer.estimate_seconds(plan)
    say(f"It should take about {_duration(seconds)} on {device}.")
    if seconds > _QUICK_SECONDS:
        ways = {
            "-minutes N": True,
            "a smaller -width and -height": True,
            "-precision bf16 if this CPU has it": device == "cpu in fp32",
            "a CUDA GPU": not project.timer.job.is_on_gpu,
        }
        say(f"Faster: {', '.join(way for way, helps in ways.items() if helps)}.")
    has_own_model = project.earlier or project.model.source or project.model.is_branch
    if project.cfgs.recipe is not GUIDE and not has_own_model:
        times = usual_seconds(plan, project.timer.job, seconds)
        each = ", or ".join(f"{_duration(x)} with -model {name}" for name, x in times.items())
        suits = suited_model(times, seconds)
        say(f"For that time, {suits} suits best. A run of the usual length takes about {each}.")


def _show_training(project: NewProject, arguments: Namespace) -> None:
    plan, earlier = project.cfgs.plan, project.earlier
    is_whole = project.cfgs.recipe.starts_from_detector
    model = project.model.with_all_weights() if is_whole else project.model
    start, folders = str(earlier.weights) if earlier else model.start, (Path(), download_folder())
    if start and start in OFFICIAL_FILES and not any((x / start).exists() for x in folders):
        say(f"  {command_line('download', start)}")
    train, flags = ["detector", "train", project.data, project.cfg], ["-map"]
    for flag in ("device", "precision"):
        if (value := getattr(arguments, flag)) != "auto":
            flags += [f"-{flag}", value]
    # Darknet takes a whole detector for a checkpoint of this run; our recipe, only a `_last`.
    would_resume = not plan.net.keep_boxes or str(start).endswith("_last.weights")
    clear = ["-clear"] if would_resume and (earlier or model.is_trained) else []
    say(f"  {command_line(*train, *filter(None, [start]), *flags, *clear)}")
    if earlier and earlier.unfinished:
        say("That round did not finish. To resume it instead:")
        say(f"  {command_line(*train, earlier.unfinished, *flags)}")


def _show_merging(project: NewProject) -> None:
    model, data = project.model, load_data_file(project.data)
    base = model.source or Path(str(model.start)).stem
    branch = data.folder("backup") / f"{project.cfg.stem}_best.weights"
    sizes = [word for key in project.cfgs.size_overrides for word in ("-set", key)]
    say("Then, for one model that finds the old classes and the new:")
    say(f"  {command_line('merge', base, branch, project.cfg.with_name('merged'), *sizes)}")
    images = project.timer.job.dataset
    if all(len(images.truths(index)) for index in range(len(images))):
        say(
            "For fewer false alarms, put images without the new classes in a folder called "
            "negatives, and give init -unlabelled empty."
        )


def _duration(seconds: float) -> str:
    units = ("day", 86400), ("hour", 3600), ("minute", 60)
    unit, length = next((x for x in units if seconds >= 2 * x[1]), ("second", 1))
    return counted(round(float(f"{seconds / length:.2g}")), unit)


def _show_choices(project: NewProject) -> None:
    def relative(path: Path) -> str:
        root = project.data.parent
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()

    for kind, files in project.dataset.source.files.items():
        is_few = 0 < len(files) <= _MOST_LISTED
        which = ", ".join(map(relative, files)) if is_few else counted(len(files), "file")
        say(f"Format: {kind.title}" + (f", in {which}" if files else ""))
    _, names, origin = project.classes
    origin = relative(origin) if isinstance(origin, Path) else origin
    say(f"Names:  {_some(names)} ({len(names)}, from {origin})")
    lists = [f"{relative(one.path)} ({one.split})" for one in project.dataset.lists]
    say(f"Lists:  {_some(lists) or 'none'}")
    say(f"Split:  {project.split}\n")


def _show_ledger(rows: dict[Fate, Row]) -> None:
    say(f"{'images':>9}{'boxes':>9}")
    for fate, (images, boxes, example) in rows.items():
        text = fate.value if fate in IN_USE else f"left out: {fate.value}, such as {example}"
        say(f"{images:9}{boxes:9}  {text}")
    say(f"{sum(x.images for x in rows.values()):9}{sum(x.boxes for x in rows.values()):9}  in all")


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST_LISTED]) + (", ..." if items[_MOST_LISTED:] else "")
