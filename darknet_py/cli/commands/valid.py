"""`detector valid`: writes the detections in a list of images for a benchmark's scorer."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from darknet_py.cli.output.terminal import say
from darknet_py.cli.project import load_project
from darknet_py.data.lists import label_files, read_image_list, require_a_readable_image
from darknet_py.detections import Detections
from darknet_py.errors import DarknetError
from darknet_py.evaluate.submission import (
    coco_image_ids,
    image_names,
    voc_paths,
    write_coco,
    write_imagenet,
    write_voc,
)
from darknet_py.files.outputs import COCO_RESULTS, VOC_RESULTS, Outputs
from darknet_py.infer.image_list import candidates_in_list
from darknet_py.infer.predictor import SUBMITTED_THRESH, Predictor
from darknet_py.media.images import Size
from darknet_py.progress import progress_bar


def run(arguments: Namespace) -> int:
    project = load_project(arguments).choosing_classes()
    data, names = project.data, project.names
    if (layer := project.plan.tree_layer) and layer.chosen_classes:
        names = [names[number] for number in layer.chosen_classes]  # in the order of map='s lines
        project = replace(project, names=names)  # -classes chooses among these
    entry = data.entries.get("eval")
    style = entry.value.lower() if entry else "voc"
    if entry and style in ("bdd", "kitti"):
        cause = f"eval={entry.value} is not supported; use coco, voc or imagenet"
        raise DarknetError(cause, entry.place)
    source = arguments.valid or data.valid
    images = read_image_list(source)
    require_a_readable_image(images, source)

    folder = data.folder("results")
    if style == "coco":
        paths = [folder / f"{arguments.out or 'coco_results'}.json"]
    elif style == "imagenet":
        paths = [folder / f"{arguments.out or 'imagenet-detection'}.txt"]
    else:
        prefix = "comp4_det_test_" if arguments.out is None else arguments.out  # it may be empty
        paths = voc_paths(folder, prefix, names)
    inputs = chain(project.files, [source], images, chain.from_iterable(map(label_files, images)))
    outputs = Outputs(inputs, arguments.overwrite)
    for path in paths:
        outputs.claim(path, COCO_RESULTS if style == "coco" else VOC_RESULTS)

    results = _results(project.predictor(), images, source, names)
    if style == "coco":
        write_coco(paths[0], coco_image_ids(images), (found for found, _ in results), len(names))
    elif style == "imagenet":
        write_imagenet(paths[0], (found for found, _ in results))
    else:
        write_voc(paths, image_names(images), results)
    others = f" and {len(paths) - 1} more, one for each class" if paths[1:] else ""
    say(f"Saved {paths[0]}{others}")
    return 0


def _results(
    predictor: Predictor, images: list[Path], source: Path, names: list[str]
) -> Iterator[tuple[Detections, Size]]:
    with progress_bar("Detecting", len(images)) as advance:
        for size, rows in candidates_in_list(predictor, images, source, SUBMITTED_THRESH):
            size = size or (0, 0)  # an unreadable image has no boxes to scale
            yield predictor.submitted(rows, size, names), size
            advance()
