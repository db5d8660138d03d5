"""`init` in three stages: read, split, reconcile. Only the last changes a file of the user's."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from darknet_py.data.dataset import Dataset
from darknet_py.datasets.copies import identify_images
from darknet_py.datasets.fates import Fate
from darknet_py.datasets.finder import is_picture
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.datasets.folder import path_from
from darknet_py.datasets.formats.table import FORMATS
from darknet_py.datasets.reading import Choices, Inventory, read_images
from darknet_py.datasets.source import read_source
from darknet_py.datasets.split import require_both_splits, split_dataset, unfit_to_validate
from darknet_py.errors import DarknetError
from darknet_py.files.io import file_errors
from darknet_py.projects.init import files, previous
from darknet_py.projects.init.architectures import (
    Architecture,
    choose_architecture,
    load_architecture,
)
from darknet_py.projects.init.cfgs import PlannedCfgs, plan_cfgs
from darknet_py.projects.init.labels import plan_labels, without_nameless_labels
from darknet_py.projects.init.ledger import Row, ledger_of, warn_of_losses, warn_of_unreviewed
from darknet_py.projects.init.migration import find_unrecorded, migrated
from darknet_py.projects.init.names import Classes, choose_classes
from darknet_py.projects.init.options import InitOptions
from darknet_py.projects.init.record import RECORD_NAME, ImageRecord, InitRecord, load_record
from darknet_py.projects.init.rounds import Round, latest_rounds, record_earlier_weights
from darknet_py.projects.recipes.job import Job
from darknet_py.projects.recipes.mirroring import sided_class
from darknet_py.projects.recipes.run_time import RunTimer


class NewProject(NamedTuple):
    """What `init` has chosen and written."""

    dataset: Inventory
    classes: Classes
    split: str  # how it was chosen, in words
    ledger: dict[Fate, Row]
    data: Path
    cfg: Path
    model: Architecture
    earlier: Round | None  # the run that the next one continues
    cfgs: PlannedCfgs
    timer: RunTimer
    written: files.Written


def init_project(path: Path, options: InitOptions, fingerprints: Fingerprints) -> NewProject:
    """Makes or updates the project of a dataset's folder, or of an annotation file in it."""
    with file_errors("read it", path):
        path.stat()
        return _init(*_root_and_file(path), options, fingerprints)


def _init(root: Path, file: Path | None, options: InitOptions, prints: Fingerprints) -> NewProject:
    stored = load_record(root)
    project = previous.open_project(root, stored or find_unrecorded(root) or InitRecord())
    given = load_architecture(options.model, options.freeze) if options.model else None
    remembered = _remembered_flags(root, file, options, project.record)
    choices = Choices(*map(remembered.get, Choices._fields))
    file = root / remembered["file"] if "file" in remembered else None
    takes_back = options.choices.unlisted == "add"

    # Read.
    folder = previous.dataset_folder(project)
    source = read_source(folder, file, choices.format, project.record.format)
    dataset = read_images(folder, source, choices, project.listed_images)
    if project.exists and not stored:
        project = migrated(project, dataset, takes_back)
    classes = choose_classes(dataset, options.names, project)
    records = previous.edited_records(project, folder, takes_back)
    images = identify_images(dataset.images, prints, previous.known_pictures(records))
    dataset, recognised = dataset._replace(images=images), previous.recognise(images, records)
    if not (source.has_numbered_classes or options.names):
        is_chosen = bool(file or choices.format)
        dataset = without_nameless_labels(dataset, recognised, not project.exists, is_chosen)

    # Find the model to start from.
    history = previous.history_of(recognised, records)
    record_earlier_weights(
        project, {x.file_digest for x in images if history.of(x).split == "train"}
    )
    model = choose_architecture(given, options.freeze, project).for_classes(classes.in_project)
    record = project.record if project.exists else files.new_record(root, model.name, classes)
    cfg, rounds = root / f"{model.name}-{record.stem}.cfg", latest_rounds(project)
    earlier = None if given and given.source else rounds.get(cfg)

    # Split.
    unfit = unfit_to_validate(dataset.images, (earlier or model).trained_on)
    split = split_dataset(dataset, history, unfit, choices, options.seed)
    fates = {path: placement.fate for path, placement in split.placements.items()}

    # Reconcile.
    labels = plan_labels(dataset, classes, recognised, project, options)
    require_both_splits(split, unfit, root)
    train = [path for path, fate in fates.items() if fate is Fate.TRAIN]
    training_set = Dataset(cfg, train, [labels[path].truths for path in train])
    names = classes.in_project
    job = Job(training_set, len(names), None, options.is_on_gpu, sided_class(names))
    ledger = ledger_of(dataset, fates, labels)
    timer = RunTimer(job, ledger[Fate.VALID].images, options.time_training)
    cfgs = plan_cfgs(cfg, model, record, rounds, options, timer)
    planned = cfgs.files | files.plan_files(project, record, classes, dataset.images, fates)
    warn_of_losses(ledger, [Fate.UNLISTED] if choices.unlisted == "skip" else [], root)
    warn_of_unreviewed(unfit, fates)

    current = {}
    for one in (one for one in images if one.left_out is not Fate.OUTPUT):
        digests = one.picture, *labels[one.path].digests, one.file_digest
        current[one.name] = ImageRecord(*split.placements[one.path], *digests)
    record = replace(
        record,
        format=source.format.key,
        names=classes.in_dataset,
        choices=remembered,
        cfgs=cfgs.records,
        images=previous.with_departed(current, records),
    )
    written = files.write_project(root, record, planned, [(x, labels[x.path]) for x in images])
    data, how = root / record.data, split.explanation
    earlier = earlier if earlier and earlier.can_continue_in(cfgs.plan, names) else None
    return NewProject(
        dataset, classes, how, ledger, data, cfg, model, earlier, cfgs, timer, written
    )


def _root_and_file(path: Path) -> tuple[Path, Path | None]:
    if path.is_dir():
        return path, None
    root = path.parent
    # As in COCO's archive, whose images lie beside annotations/.
    is_annotations = root.absolute().name.lower() == "annotations"
    if is_annotations and not any(is_picture(one.name) for one in root.iterdir()):
        root = root.parent if root.name.lower() == "annotations" else root / ".."
    return root, path_from(root, path)


def _remembered_flags(
    root: Path, file: Path | None, options: InitOptions, record: InitRecord
) -> dict[str, str]:
    """Those of earlier runs, overridden by this run's."""
    flags = dict(record.choices)
    if file or options.choices.format or not (root / flags.get("file", "")).exists():
        flags.pop("file", None)
        flags.pop("format", None)
    flags |= {key: value for key, value in options.choices._asdict().items() if value}
    flags |= {"file": file.relative_to(root).as_posix()} if file else {}
    flags |= {"names": "given"} if options.names else {}
    if flags.get("format", "darknet") not in FORMATS:
        raise DarknetError("it names an unknown format; give -format", root / RECORD_NAME)
    return flags
