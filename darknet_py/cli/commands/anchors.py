"""`detector calc_anchors`."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from darknet_py.cfg.data_file import MAX_CLASSES, DataFile, load_data_file
from darknet_py.cli.output.terminal import say
from darknet_py.data.anchors import cluster, fit
from darknet_py.data.dataset import load_dataset
from darknet_py.data.labels import CLASS
from darknet_py.data.lists import find_label
from darknet_py.data.tiles import as_trained
from darknet_py.errors import DarknetError
from darknet_py.files.io import write_file
from darknet_py.files.outputs import PICTURE, Kind, Outputs
from darknet_py.weights.model import load_network

_PICTURE = Path("anchors.png")
_MOST_CELLS = 32  # a smaller "width" is YOLOv2's grid, whose anchors need decimals
_ANCHORS = Kind("a list of anchors", rb"[\d\s.,]+$")
_COUNTS = Kind("a list of counts", rb"counters_per_class")


def run(arguments: Namespace) -> int:
    data, count = load_data_file(arguments.data), arguments.num_of_clusters
    width, height = arguments.width, arguments.height
    if arguments.cfg:
        plan = load_network(arguments.cfg, arguments.set)
        width, height = width or plan.net.width, height or plan.net.height
        count = count or max((head.num for head in plan.heads), default=0)
    count = count or 5
    if not (width and height):
        raise DarknetError("give the network's size, as in -width 416 -height 416")
    classes = _class_count(data)
    dataset = load_dataset(data.existing("train"), classes or MAX_CLASSES)
    outputs = Outputs([*data.files, arguments.cfg])
    outputs.add_inputs(dataset.images)
    outputs.add_inputs(find_label(Path(image)) for image in dataset.images)
    anchors_file = outputs.claim("anchors.txt", _ANCHORS)
    counts_file = outputs.claim("counters_per_class.txt", _COUNTS)
    if arguments.show:
        outputs.claim(_PICTURE, PICTURE)
    truths = (as_trained(dataset, plan.net) if arguments.cfg else dataset).all_truths
    # Darknet keeps boxes of no area, which fit no anchor.
    sizes = truths[(truths[:, 2:CLASS] > 0).all(axis=1), 2:CLASS] * np.array([width, height], "f4")
    if len(sizes) < count:
        raise DarknetError(f"{len(sizes)} boxes are too few for {count} anchors", dataset.source)

    say(f" num_of_clusters = {count}, width = {width}, height = {height} ")
    say(f" read {len(sizes)} boxes from {len(dataset)} images ")
    anchors = cluster(sizes, count, arguments.seed or 0)
    per_class = np.bincount(truths[:, CLASS].astype(int), minlength=classes)
    counters = f"counters_per_class = {', '.join(map(str, per_class))}"
    pair = "{:3.0f},{:3.0f}" if width > _MOST_CELLS else "{:2.4f},{:2.4f}"
    pairs = ", ".join(pair.format(*anchor) for anchor in anchors)
    write_file(counts_file, counters)
    write_file(anchors_file, pairs)
    say(f"\n{counters}\n\n avg IoU = {100 * fit(sizes, anchors)[1].mean():2.2f} % ")
    say(f"\nSaving anchors to the file: anchors.txt \nanchors = {pairs}")

    if arguments.show:
        # matplotlib is slow to import.
        from darknet_py.media.figures import write_png
        from darknet_py.projects.check.anchor_plot import anchors_figure

        write_png(_PICTURE, anchors_figure(sizes, anchors))
        say(f"Saved {_PICTURE}")
    return 0


def _class_count(data: DataFile) -> int:
    """0 if the file does not say."""
    if "classes" not in data.entries and "names" in data.entries:
        return len(data.names())
    return min(data.count("classes", 0), MAX_CLASSES)
