"""`detector map`."""

import sys
from argparse import Namespace

from rich.console import Console
from rich.progress import Progress

from darknet_py.cfg.data_file import load_data_file
from darknet_py.cfg.plan import load_plan
from darknet_py.cli.formats import map_report
from darknet_py.cli.terminal import say
from darknet_py.infer.evaluation import evaluate, load_validation_set
from darknet_py.infer.predictor import Predictor
from darknet_py.metrics.mean_ap import Criteria
from darknet_py.nn.compute import choose_compute


def run(arguments: Namespace) -> int:
    data, plan = load_data_file(arguments.data), load_plan(arguments.cfg, arguments.set)
    compute = choose_compute(arguments.device, arguments.precision, training=False)
    predictor = Predictor.load(plan, arguments.weights, compute, arguments.letter_box)
    names = data.class_names(plan)
    validation = load_validation_set(data, plan.classes)
    criteria = Criteria(arguments.iou_thresh, arguments.thresh, arguments.points)

    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Detecting", total=len(validation.dataset))
        score = evaluate(predictor, validation, criteria, lambda n: bar.update(task, completed=n))
    say(map_report(score, names))
    return 0
