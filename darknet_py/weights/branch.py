"""Chooses the late part of a detector that learns new classes while the rest stays as it is."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from darknet_py.cfg.layers import Convolutional, Head
from darknet_py.cfg.plan import Plan, parse_plan
from darknet_py.errors import DarknetError
from darknet_py.weights.format import Weights
from darknet_py.weights.merging import SILENT_BIAS, require_yolo_outputs
from darknet_py.weights.model import Model

_SHARE = 1 / 3


class Branch(NamedTuple):
    """How to train a model's network so that the result can be merged with that model."""

    first_trained: int  # the layers before this one are frozen
    keys: list[str]  # the overrides that freeze them


def late_branch(plan: Plan, share: float = _SHARE) -> Branch:
    """The shortest end of the network that has this `share` of its work, and all of its heads.

    A longer branch learns more, and makes the merged model slower by as much.
    """
    work_before = [0, *accumulate(layer.flops for layer in plan.layers)]
    # The first head needs a convolution to train besides its own outputs.
    before_outputs = plan.layers[1 : plan.heads[0].index - 1]
    starts = [x.index for x in before_outputs if isinstance(x, Convolutional)]
    if not starts:
        raise DarknetError("it has too few layers to freeze some of them", plan.path)
    long_enough = (x for x in starts if work_before[x] <= (1 - share) * work_before[-1])
    first = max(long_enough, default=starts[0])
    return Branch(first, [*unfreezing_keys(plan), f"{first}.stopbackward=1"])


def unfreezing_keys(plan: Plan) -> list[str]:
    return [f"{x.index}.stopbackward=0" for x in plan.layers if x.stopbackward]


def first_part(model: Model[Weights]) -> Plan:
    """A merged model's first part ends with the last head that has the first head's classes.

    A further branch is cut from that part. Raises for a model that cannot be merged.
    """
    require_yolo_outputs(model)
    plan, first = model.plan, _silent_classes(model, model.plan.heads[0])
    last = max(head.index for head in plan.heads if _silent_classes(model, head) == first)
    if last == plan.heads[-1].index:
        return plan
    plan = parse_plan(plan.text().splitlines(), plan.path)
    return parse_plan(plan.lines[: (plan.layers[last + 1].section.place.line or 1) - 1], plan.path)


def _silent_classes(model: Model[Weights], head: Head) -> list[int]:
    biases = model.weights.layers[head.index - 1]["bias"][: head.channels_per_anchor]
    return [*np.flatnonzero(biases == SILENT_BIAS)]
