"""`classifier predict`, `classify` and `classifier valid`."""

from argparse import Namespace
from contextlib import closing
from functools import partial

from darknet_py.cli.inputs import InputImages
from darknet_py.cli.output.darknet_text import accuracy_line, timing_line
from darknet_py.cli.output.terminal import complain, say
from darknet_py.cli.project import Project, load_project
from darknet_py.data.classified import load_classified
from darknet_py.errors import DarknetError
from darknet_py.infer.classification import best_classes, classify, running_accuracy


def predict(arguments: Namespace) -> int:
    project = load_project(arguments, is_detector=False)
    top = arguments.t or project.data.count("top", 1)
    images, engine = InputImages(arguments.images), project.engine()
    with closing(images.process(engine, partial(classify, engine))) as results:
        for image, done in results:
            if isinstance(done, DarknetError):
                complain("error", done)
                continue
            say(timing_line(image.text, done.seconds))
            for class_id in best_classes(done.result, top):
                say(_class_line(project, class_id, done.result[class_id]))
    return 1 if images.unreadable else 0


def valid(arguments: Namespace) -> int:
    project = load_project(arguments, is_detector=False).choosing_classes()
    data, plan = project.data, project.plan
    top = min(data.count("top", 1), plan.classes)
    labels = data.class_labels(plan)
    if sorted(labels) == sorted(project.names):  # the model may have them in another order
        labels = project.names
    dataset = load_classified(data.valid, labels)
    for index, accuracy in enumerate(running_accuracy(project.engine(), dataset, top)):
        say(f"{index}: {accuracy_line(accuracy)}")
    return 0


def _class_line(project: Project, class_id: int, score: float) -> str:
    """For a tree of classes, Darknet also gives the class's number and its parent."""
    line = f"{project.names[class_id]}: {score:f}"
    if not (layer := project.plan.tree_layer):
        return line
    parent = layer.hierarchy.nodes[class_id].parent
    return f"{class_id}, {line}, parent: {project.names[parent] if parent >= 0 else 'Root'} "
