"""Reasons not to start a training run, found before any time is spent on it."""

from collections.abc import Iterable

from darknet_py.cfg.layer import Layer
from darknet_py.cfg.plan import Plan
from darknet_py.cfg.sizes import misfit
from darknet_py.errors import DarknetError, raise_or_collect, recoverable
from darknet_py.train.schedule import random_sizes


def require_trainable(plan: Plan) -> None:
    for options in (*plan.layers, plan.net):  # first, since no other remedy would help
        options.refuse_training()
    plan.require_detector() if plan.heads else plan.require_classifier()
    net = plan.net
    if net.batch == 1:
        raise_or_collect(
            "batch=1 is the cfg's testing form; to train, set batch=64 and subdivisions=16",
            net.place_of("batch"),
        )
    if not net.max_batches:
        cause = "set max_batches to the number of iterations to train, such as 2000 per class"
        raise_or_collect(cause, net.place_of("max_batches"))
    if net.policy == "steps" and not 0 < len(net.steps) <= len(net.scales):
        raise_or_collect(
            f"policy=steps needs a scale for each step; there are {len(net.steps)} steps and "
            f"{len(net.scales)} scales",
            net.place_of("scales" if net.scales else "policy"),
        )
    for name in ("saturation", "exposure", *(() if plan.heads else ["aspect"])):
        if not getattr(net, name):
            raise_or_collect(f"{name} is a factor; 1 turns it off, not 0", net.place_of(name))
    for require in (_require_random_sizes, _require_batch_statistics):
        with recoverable():
            require(plan)


def _require_batch_statistics(plan: Plan) -> None:
    for layer, shape in zip(plan.layers, plan.shapes, strict=True):
        if "variance" in layer.arrays and plan.net.mini_batch * shape.height * shape.width == 1:
            raise DarknetError(
                f"batch norm in layer {layer.index} ({layer.section.place}) needs at least 2 "
                "images in a mini-batch; lower subdivisions",
                plan.net.place_of("subdivisions"),
            )


def _require_random_sizes(plan: Plan) -> None:
    for width, height in random_sizes(plan):
        if problem := misfit(plan.net, plan.layers, width, height):
            stride = plan.net.width // min(plan.shapes[head.index].width for head in plan.heads)
            raise DarknetError(
                f"random can draw {width}x{height}, which does not fit this network; set "
                f"resize_step={stride} in [net], or random=0\n  {problem}",
                plan.heads[-1].place_of("random"),
            )


def require_nothing_frozen(plan: Plan, unloaded: Iterable[Layer]) -> None:
    """Frozen batch norm would divide by its initial variance of 0 for ever."""
    count = plan.frozen_count
    for layer in unloaded:
        if layer.index < count and "variance" in layer.arrays:
            raise DarknetError(
                f"stopbackward=1 freezes layer {layer.index}, which has no weights; start from "
                f"weights for the first {count} layers, or remove the line",
                plan.layers[count].place_of("stopbackward"),
            )
