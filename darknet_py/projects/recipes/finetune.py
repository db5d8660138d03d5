"""The default recipe: a short run that adapts a trained detector to a small dataset.

The values were chosen by short runs. In those, YOLOv5's loss and `objectness_smooth` cost about ten
points of AP, and frozen first layers six on images unlike COCO's. Mosaic, a moving average and
class outputs blended from COCO's gained nothing clear. Assignment by the predictions gained
yolov5n two points of mAP, and lost yolov4-tiny three.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from darknet_py.cfg.class_count import class_keys
from darknet_py.cfg.layers import Convolutional
from darknet_py.cfg.net import Net
from darknet_py.cfg.plan import Plan, parse_plan
from darknet_py.data.dataset import Dataset
from darknet_py.data.labels import CLASS
from darknet_py.projects.recipes.input_size import (
    enlarged_for_small_boxes,
    input_size,
    largest_stride,
)
from darknet_py.projects.recipes.job import Job, iterations_for, subdivisions_for

# A template's lines that stay, besides those that say what its weights mean.
_KEPT = ("letter_box", "resize_step", "nms_kind", "beta_nms")

# The lines of width, height, batch and the schedule get their values from the dataset.
_NET = """\
# darknet-py's recipe for fine-tuning. Darknet skips some of its keys, which only steer training.
width={width}
height={height}
batch=4
subdivisions=1
max_batches=1

# From weights for other classes, keep all but the classes' own outputs.
keep_boxes=1

# Muon for the kernels before a batch norm, and Adam for the rest. Few boxes get a lower rate.
# It rises in a straight line during burn_in, and then falls along half a cosine.
muon=1
adam=1
b2=0.99
decay=0
learning_rate=0.001
policy=sgdr
burn_in=0
power=1
learning_rate_min=0

# Every image once an epoch, mildly changed.
shuffle=1
hue=0.015
saturation=1.3
exposure=1.3
# Read large images at 1.5 times the network's size, so that many fit the cache.
shrink=1.5

# Score and save this often, each time with batch norm's statistics taken afresh from 64 images.
checkpoint_interval=0
precise_bn=64
# Choose _best by AP from IoU 0.5 to 0.95, which goes on rising while boxes get tighter.
best_by=strict
"""
_BY_ANCHORS = """\
# The true gradient of the CIoU loss, for every anchor that fits a box fairly.
iou_loss=ciou
true_gradient=1
iou_normalizer=3
iou_thresh=0.213
ignore_thresh=0.7
"""
_BY_PREDICTIONS = """\
# A box trains the slots that predict it best, and objectness learns how well they do.
train_rule=aligned
iou_loss=ciou
iou_normalizer=2
cls_normalizer=0.5
"""
_HEAD = """\
bias_prior=1
# Crops and zooms are mild in a short run, and reach those of Darknet's guide at 60 epochs.
jitter=0
resize=1
"""
_CLASS_BALANCE = """\
# Rare classes weigh more: these are the square roots of their numbers of boxes.
counters_per_class=1
"""

_RATE, _ENOUGH_BOXES = 2e-3, 1500  # for the least batch
_LEAST_RATE = 7e-4  # for few boxes, and for Adam without Muon
_MUON_OF_ONE_LAYER = 14
_MOST_CLASS_WEIGHT = 5
_LEAST_BATCH, _MOST_BATCH, _GPU_MINI_BATCH = 4, 32, 16
_LEAST_ITERATIONS = 800  # a GPU's batch grows only while so many are left
_EPOCHS, _LEAST_IMAGES, _IMAGES_PER_CLASS = 10, 3200, 400
_UNTRAINED_FACTOR = 4  # on the length, where the neck and heads start from nothing
_SCORES, _MOST_IMAGES_UNSAVED = 10, 20_000


def for_dataset(template: Plan, is_trained: bool, job: Job, chosen: Sequence[str]) -> Plan:
    """`template` for this job. `is_trained` says whether there are weights for all of its layers.

    The `chosen` overrides win, and the keys that depend on them follow.
    """
    head_lines = _HEAD + _CLASS_BALANCE * (job.classes > 1)
    # With new_coords, a trained head finds a box from several cells, and the rule keeps that.
    aligned = [getattr(head, "new_coords", False) for head in template.heads]
    plan = _with_recipe_lines(template, head_lines, aligned)
    keys = [*class_keys(plan, job.classes), *_without_unused_anchors(plan)]
    heads = plan.with_keys([*keys, *chosen]).heads
    wanted = [getattr(head, "train_rule", "") == "aligned" for head in heads]
    plan = plan if wanted == aligned else _with_recipe_lines(template, head_lines, wanted)

    def net_so_far() -> Net:
        return plan.with_keys([*keys, *chosen]).net

    keys += size_keys(plan.with_keys([*keys, *chosen]), job)
    samples = job.samples(net_so_far())
    usual = usual_images(job, net_so_far()) * (1 if is_trained else _UNTRAINED_FACTOR)
    epochs = job.epochs or usual / len(samples)
    keys.append(f"net.batch={_batch(epochs * len(samples)) if job.is_on_gpu else _LEAST_BATCH}")

    batch = net_so_far().batch
    outputs = [plan.layers[head.index - 1] for head in plan.heads]
    mini_batch = _GPU_MINI_BATCH if job.is_on_gpu else _LEAST_BATCH
    keys += [
        f"net.subdivisions={subdivisions_for(batch, mini_batch)}",
        f"net.max_batches={iterations_for(epochs, len(samples), batch)}",
        f"net.learning_rate={_rate(net_so_far(), len(job.dataset.all_truths)):.2g}",
        f"net.muon={_muon(plan) if net_so_far().adam else 0:.2g}",  # SGD's rates are far higher
        *(f"{x.index}.learning_rate=1" for x in outputs if x.learning_rate != 1),
        *class_balance_keys(plan, job),
        *([] if net_so_far().tile else _room_for_boxes(plan, samples)),  # tiles keep all boxes
    ]
    net = net_so_far()
    keys += [*schedule_keys(net), *_crop_keys(plan, net.images_in_run / len(samples))]
    return plan.with_keys([*keys, *chosen])


def usual_images(job: Job, net: Net) -> int:
    """How many images a trained detector sees, unless the user chooses the length."""
    return max(_EPOCHS * len(job.samples(net)), _LEAST_IMAGES, _IMAGES_PER_CLASS * job.classes)


def schedule_keys(net: Net) -> list[str]:
    """The overrides that follow from `max_batches`."""
    interval = min(math.ceil(net.max_batches / _SCORES), _MOST_IMAGES_UNSAVED // net.batch)
    steps = [f"net.steps={net.usual_steps}", "net.scales=0.1,0.1"] if net.policy == "steps" else []
    burn_in = min(net.max_batches // 16, 500)
    return [f"net.burn_in={burn_in}", f"net.checkpoint_interval={interval}", *steps]


def class_balance_keys(plan: Plan, job: Job) -> list[str]:
    """mAP weighs all classes alike, but a rare one's few boxes would teach the network little."""
    if job.classes == 1:
        return []
    class_ids = job.dataset.all_truths[:, CLASS].astype(int)
    roots = np.sqrt(np.bincount(class_ids, minlength=job.classes))
    counters = np.rint(roots.clip(roots.max() / _MOST_CLASS_WEIGHT).clip(1)).astype(int)
    return _in_every_head(plan, counters_per_class=",".join(map(str, counters)))


def _with_recipe_lines(template: Plan, head_lines: str, aligned: Sequence[bool]) -> Plan:
    """The template's network, with the recipe's lines in place of its own training settings."""
    template = parse_plan(template.text().splitlines(), template.path)
    net, lines = template.net, [[line] for line in template.lines]
    by_head = [(_BY_PREDICTIONS if x else _BY_ANCHORS) + head_lines for x in aligned]
    texts = _NET.format(width=net.width, height=net.height), *by_head
    for options, own in zip((net, *template.heads), texts, strict=True):
        numbers = {name: (x.place.line or 0) - 1 for name, x in options.section.entries.items()}
        kept = {x for name, x in numbers.items() if name in _KEPT or options.affects_weights(name)}
        # The comments go too: a trained model's cfg has the recipe's already.
        for number in {*range(options.section.place.line or 0, max(numbers.values()) + 1)} - kept:
            lines[number] = []
        lines[max(numbers.values())] += own.splitlines()
    return parse_plan(chain.from_iterable(lines), template.path)


def _without_unused_anchors(plan: Plan) -> list[str]:
    """yolov4-tiny's smallest anchor is in no head, so boxes that it fits best go untrained."""
    keys = []
    for head in plan.heads:
        alike = (x for x in plan.heads if x.anchors == head.anchors)  # a merged cfg has others too
        used = sorted({anchor for other in alike for anchor in other.own_anchors})
        if len(used) < head.num:
            sides = [f"{side:g}" for anchor in used for side in head.anchor_sizes[anchor]]
            mask = [str(used.index(anchor)) for anchor in head.own_anchors]
            own = f"anchors={','.join(sides)}", f"mask={','.join(mask)}", f"num={len(used)}"
            keys += [f"{head.index}.{key}" for key in own]
    return keys


def size_keys(plan: Plan, job: Job) -> list[str]:
    """The width and the height. One that is an override of `plan` stays, and the other follows."""
    net, entries = plan.net, plan.net.section.entries
    given = [
        getattr(net, side) if entries[side].overridden else None for side in ("width", "height")
    ]
    # Tiles take the network's shape, not the other way round, so they start as squares.
    samples = job.samples(replace(net, height=net.width))
    width, height = input_size(samples, largest_stride(plan), *given)
    if net.tile and not any(given):
        width = height = max(width, height)
    elif not any(given):
        width, height = enlarged_for_small_boxes(plan.at_size(width, height), samples)
    return [f"net.width={width}", f"net.height={height}"]


def _batch(images: float) -> int:
    """A short run learns most from many small steps, but a GPU is faster with large ones."""
    doublings = math.floor(math.log2(max(1, images / _LEAST_ITERATIONS / _LEAST_BATCH)))
    return min(_LEAST_BATCH << doublings, _MOST_BATCH)


def _rate(net: Net, boxes: int) -> float:
    """Large steps make a network forget COCO, which pays only if there is enough else to learn."""
    rate = _RATE * min(math.sqrt(boxes / _ENOUGH_BOXES), 1) if net.muon else 0
    return max(rate, _LEAST_RATE) * math.sqrt(net.batch / _LEAST_BATCH)


def _muon(plan: Plan) -> float:
    """The layers' changes add up as independent errors do, so a deep network takes smaller ones."""
    depth = sum(isinstance(layer, Convolutional) for layer in plan.layers)
    return _MUON_OF_ONE_LAYER / math.sqrt(depth)


def _crop_keys(plan: Plan, epochs: float) -> list[str]:
    """The more often an image is seen, the more it must vary."""
    strength = min(max(epochs, 10), 60) / 60
    return _in_every_head(plan, jitter=f"{0.3 * strength:.2f}", resize=f"{1 + strength / 2:.2f}")


def _room_for_boxes(plan: Plan, samples: Dataset) -> list[str]:
    """Training would drop an image's boxes beyond `max`."""
    most = max(len(samples.truths(index)) for index in range(len(samples)))
    return _in_every_head(plan, max=str(most)) if most > plan.heads[-1].max else []


def _in_every_head(plan: Plan, **values: str) -> list[str]:
    return [f"{head.index}.{key}={value}" for head in plan.heads for key, value in values.items()]
