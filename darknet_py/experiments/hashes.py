"""Hashes that name an experiment's folders, so that the same command finds its earlier results.

What is hashed is a stored format. Any change to it makes users train everything again.
"""

import hashlib
from pathlib import Path

from darknet_py.data.classified import load_classified
from darknet_py.data.dataset import load_dataset
from darknet_py.files.io import file_errors
from darknet_py.train.config import TrainConfig
from darknet_py.weights.official import or_downloaded


def inputs_hash(config: TrainConfig) -> str:
    """A hash of the images' names and sizes, the labels, the first weights and the precision."""
    digest, data, plan = hashlib.sha256(config.precision.encode()), config.data, config.plan
    for source in (data.existing("train"), data.valid):
        if plan.heads:
            labelled = load_dataset(source, plan.classes)
            images, truths = labelled.images, labelled.all_truths.tobytes()
        else:
            classified = load_classified(source, data.class_labels(plan))
            images, truths = classified.images, classified.classes.tobytes()
        files = [(x.name, x.is_file() and x.stat().st_size) for x in map(Path, images)]
        digest.update(ascii(files).encode() + truths)
    if config.weights:
        with file_errors("read it", config.weights):
            digest.update(or_downloaded(config.weights).read_bytes())
    return digest.hexdigest()


def short_hash(*facts: object) -> str:
    """Eight hexadecimal digits that depend on the `repr` of each fact."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]
