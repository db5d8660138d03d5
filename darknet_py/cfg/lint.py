"""Lines of a cfg that are allowed, but can hardly be what their author meant."""

from itertools import pairwise
from statistics import mean

from darknet_py.cfg.layers import Detection, Head, Yolo
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, warn

TRAINING_EXTENSION = "training-extension"  # the code of a key of ours that only steers training


def warn_of_doubtful_lines(plan: Plan) -> None:
    net = plan.net
    if net.policy == "steps" and net.max_batches:
        if late := [step for step in net.steps if step >= net.max_batches]:
            cause = f"step {late[0]} never comes, as max_batches={net.max_batches}"
            warn(f"{cause}; use steps={net.usual_steps}", net.place_of("steps"))
        if list(net.steps) != sorted(net.steps):
            warn("a step is reached only after those before it; sort them", net.place_of("steps"))
    if net.burn_in >= net.max_batches > 0:
        cause = f"burn_in={net.burn_in} lasts the whole run; set it well under max_batches"
        warn(cause, net.place_of("burn_in"))
    if net.images_per_iteration != net.batch > 1:
        cause = f"an iteration has {net.images_per_iteration} images, not batch={net.batch}"
        warn(f"{cause}; choose subdivisions that divide it", net.place_of("subdivisions"))
    _warn_of_idle_keys(plan)
    if not any(isinstance(head, Detection) for head in plan.heads):  # which has no anchors
        for head in plan.heads:
            _warn_of_head(plan, head)
        _warn_of_swapped_masks(plan)


def extensions(plan: Plan) -> list[DarknetError]:
    """The first line of each kind that Darknet does not understand."""
    found = {
        f"{name}={entry.value}": (entry.place, options.affects_weights(name))
        for options in reversed((plan.net, *plan.layers))
        for name, entry in options.extensions().items()
    }
    sections = (layer.section for layer in reversed(plan.layers) if layer.is_ours)
    found |= {f"[{section.name}]": (section.place, True) for section in sections}
    return [
        DarknetError(
            f"only darknet-py understands {line}", place, "" if matters else TRAINING_EXTENSION
        )
        for line, (place, matters) in found.items()
    ]


def _warn_of_idle_keys(plan: Plan) -> None:
    net, heads = plan.net, plan.heads
    is_short = net.ema_kind == "darknet" and net.max_batches <= 2000
    for name, is_idle, remedy in (
        ("ema_alpha", is_short, "in 2000 iterations or fewer; add ema_kind=yolov5"),
        ("dynamic_minibatch", not (heads and heads[-1].random), "without random in the last head"),
        ("ohem", not heads, "for a classifier"),
        ("cutmix", heads, "for a detector; use box_cutmix"),
        ("angle", heads, "for a detector; use box_rotation"),
        ("mixup", net.mixup == 1 and not net.uses_mixup, "beside mosaic or cutmix"),
    ):
        if getattr(net, name) and is_idle:
            warn(f"{name} does nothing {remedy}", net.place_of(name))
    if not net.learning_rate:
        warn("at a rate of 0 nothing is learnt; raise it", net.place_of("learning_rate"))


def _warn_of_head(plan: Plan, head: Head) -> None:
    net, first = plan.net, plan.heads[0]
    if (
        net.width * head.previous.height != net.height * head.previous.width
        or net.width % head.previous.width
    ):
        cause = f"{net.width}x{net.height} is no multiple of the stride of layer {head.index}"
        warn(f"{cause}, which shifts its boxes; use multiples of 32", net.place_of("width"))
    if (
        head.anchor_sizes != first.anchor_sizes
        and head.num == first.num
        and "mask" in head.section.entries
    ):
        cause = f"these differ from the anchors at {first.place_of('anchors')}"
        warn(f"{cause}; put the same in every head", head.place_of("anchors"))
    if len(head.anchors) > 2 * head.num:
        cause = f"num={head.num} leaves the last anchors unread; set num={len(head.anchors) // 2}"
        warn(cause, head.place_of("num"))
    feeder = plan.layers[head.index - 1]
    wanted = "logistic" if isinstance(head, Yolo) and head.new_coords else "linear"
    if getattr(feeder, "activation", wanted) != wanted:
        cause = f"the head after this layer needs activation={wanted}"
        warn(cause, feeder.place_of("activation"))


def _warn_of_swapped_masks(plan: Plan) -> None:
    def mean_area(head: Head) -> float:
        sizes = dict(enumerate(head.anchor_sizes))
        return mean(w * h for w, h in (sizes.get(anchor, (0, 0)) for anchor in head.own_anchors))

    for coarse, fine in pairwise(sorted(plan.heads, key=lambda head: head.previous.width)):
        if coarse.previous.width < fine.previous.width and 0 < mean_area(coarse) < mean_area(fine):
            cause = f"this finer head has larger anchors than that at {coarse.place_of('mask')}"
            warn(f"{cause}; swap their masks", fine.place_of("mask"))
