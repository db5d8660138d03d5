"""`-recipe darknet`: the edits that Darknet's guide to training on one's own objects asks for."""

import math
from collections.abc import Sequence

from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.net import Net
from darknet_py.cfg.plan import Plan
from darknet_py.projects.recipes.input_size import largest_stride
from darknet_py.projects.recipes.job import iterations_for, subdivisions_for

_SIDE, _BATCH, _MINI_BATCH = 416, 64, 4
_ITERATIONS_PER_CLASS, _LEAST_ITERATIONS = 2000, 6000


def for_dataset(
    plan: Plan, classes: int, images: int, chosen: Sequence[str], epochs: float | None = None
) -> Plan:
    """`plan` for this many classes and training images.

    The `chosen` overrides win, and the keys that depend on them follow.
    """
    stride = largest_stride(plan)
    side = math.ceil(_SIDE / stride) * stride  # 448 for a P6 network, whose stride is 64
    keys = [f"net.width={side}", f"net.height={side}", f"net.batch={_BATCH}"]
    batch = plan.with_keys([*keys, *chosen]).net.batch
    usual = max(_ITERATIONS_PER_CLASS * classes, images, _LEAST_ITERATIONS)
    keys.append(f"net.max_batches={iterations_for(epochs, images, batch) if epochs else usual}")
    keys += class_keys(plan, classes)
    keys.append(f"net.subdivisions={subdivisions_for(batch, _MINI_BATCH)}")
    return plan.with_keys([*keys, *schedule_keys(plan.with_keys([*keys, *chosen]).net), *chosen])


def schedule_keys(net: Net) -> list[str]:
    """The overrides that follow from `max_batches`."""
    steps = [f"net.steps={net.usual_steps}"] if net.policy == "steps" else []
    scales = ["net.scales=0.1,0.1"] if steps and len(net.scales) < 2 else []
    return [f"net.burn_in={min(net.burn_in, 1000, net.max_batches // 4)}", *steps, *scales]
