"""Removing what contributes nothing leaves a network's outputs as they were."""

import numpy as np
import pytest
import torch

from darknet_py.cfg.layer import IMAGE
from darknet_py.cfg.plan import load_plan
from darknet_py.data.loading.batches import MiniBatch
from darknet_py.nn.network import Network
from darknet_py.pruning.choice import CPU_COSTS, GPU_COSTS, order_removals
from darknet_py.pruning.cutting import Cut, cut_model
from darknet_py.pruning.importance import Importance, measure_importance
from darknet_py.pruning.refit import refitted
from darknet_py.pruning.structure import (
    Block,
    mixing_convolutions,
    opaque_layers,
    residual_blocks,
    trace_channels,
)
from darknet_py.weights.model import Model
from darknet_py.weights.tools import random_weights
from tests.support import ROOT, plan_of

NET = "[net] width=16 height=16 channels=3"
HEAD = "[conv] filters=6 activation=linear [yolo] classes=1 num=1 anchors=6,6"


def conv(filters, more=""):
    activation = "" if "activation" in more else "activation=leaky"
    return f"[conv] filters={filters} batch_normalize=1 pad=1 {activation} {more}"


def random_piece(rng, plan):
    """A few layers that can follow those of `plan`."""
    width, other = plan.shapes[-1].channels, rng.choice([16, 24, 32, 48])
    alike = [i for i, shape in enumerate(plan.shapes) if shape[1:] == plan.shapes[-1][1:]]
    earlier, count = rng.choice(alike), len(plan.layers)
    written = rng.choice([earlier, earlier - count - 1])  # as the second layer would name it
    groups = rng.choice([x for x in (1, 2, 4) if not width % x])
    weights = "weights_normalization=softmax weights_type=" + rng.choice(
        ["per_channel", "per_layer"]
    )
    gate = conv(width, "activation=logistic")
    return rng.choice([
        conv(other, "size=3 activation=mish"),
        conv(other, "activation=prelu"),
        conv(other, f"size=3 groups={groups}"),
        conv(width * rng.integers(1, 3), f"size=3 groups={width}"),
        f"{conv(other)} [route] layers=-1,{written}",
        f"{conv(other)} [route] layers=-1 groups=2 group_id={rng.integers(2)} {conv(16)} "
        "[route] layers=-1,-3",
        f"{conv(other)} {conv(16)} [route] layers=-1,-2 groups=4 group_id={rng.integers(4)}",
        f"{conv(other)} {conv(width, 'size=3')} [shortcut] from=-3",
        f"{conv(other)} {conv(width, 'size=3')} [dropout] [shortcut] from={count - 1}",
        f"{conv(other)} [shortcut] from={written} activation=leaky",
        f"{conv(width)} [shortcut] from=-2 {weights}",
        f"{gate} [sam] from=-2",
        f"[avgpool] {conv(16)} {gate} [scale_channels] from=-4",
        f"{conv(1, 'activation=logistic')} [scale_channels] from=-2 scale_wh=1",
        "[maxpool] size=2 stride=2 [batchnorm] [activation] activation=swish [upsample]",
        f"{conv(16)} [reorg3d] stride=2 [upsample]",
        f"{conv(16)} {conv(16)} {conv(16, 'share_index=-1')}",
        f"{conv(16, 'activation=normalize_channels')}",
        f"{HEAD} [route] layers=-3",
    ])  # fmt: skip


def random_model(rng):
    words = f"{NET} {conv(32, 'size=3 stride=2')}"
    for _ in range(rng.integers(2, 7)):
        words += " " + random_piece(rng, plan_of(words))
    return model_of(plan_of(f"{words} {HEAD}"), rng)


def model_of(plan, rng):
    """Every channel has values of its own, so that a wrong one cannot pass for the right one."""
    weights = random_weights(plan, rng.integers(1000))
    for arrays in weights.layers.values():
        for name in arrays.keys() - {"kernel"}:
            arrays[name] += rng.uniform(-0.4, 0.4, arrays[name].shape).astype(np.float32)
    return Model(plan, weights, ["thing"] * plan.classes)


def random_removals(plan, rng, costs=CPU_COSTS):
    channels = trace_channels(plan)
    blocks = {block: 8 * rng.random() for block in residual_blocks(plan)}
    return order_removals(plan, channels, Importance(rng.random(channels.count), blocks), costs)


def silence(model, cut):
    """Makes what `cut` removes contribute nothing: no convolution reads it, and no block adds."""
    for layer in mixing_convolutions(model.plan):
        kernels = np.split(model.weights.layers[layer.index]["kernel"], layer.groups)
        for kernel, kept in zip(kernels, np.split(cut.kept[layer.index - 1], layer.groups)):  # noqa: B905
            kernel[:, ~kept] = 0
    for block in cut.blocks:
        last = next(x for x in block.layers[::-1] if "scale" in model.weights.layers[x])
        model.weights.layers[last]["scale"][:] = model.weights.layers[last]["bias"][:] = 0


def network_of(model):
    return Network.from_weights(model.plan, model.weights).requires_grad_(False)


def noise(count, seed=0):
    return torch.rand(count, 3, 16, 16, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("first_seed", range(0, 60, 20))
def test_removing_what_contributes_nothing_changes_no_output(first_seed):
    narrowed = dropped = 0
    for seed in range(first_seed, first_seed + 20):
        rng = np.random.default_rng(seed)
        model = random_model(rng)
        removals = random_removals(model.plan, rng)
        cut = removals.cut(rng.integers(len(removals.steps) // 2, len(removals.steps) + 1))
        silence(model, cut)
        smaller = cut_model(model, cut)
        for layer in smaller.plan.layers:
            assert {
                k: x.shape for k, x in smaller.weights.layers[layer.index].items()
            } == layer.arrays
        whole, images = network_of(model), noise(2)
        for result in (smaller, refitted(smaller, whole, cut, noise(4, 1))):
            torch.testing.assert_close(network_of(result)(images), whole(images), msg=str(seed))
        narrowed += not all(kept.all() for kept in cut.kept.values())
        dropped += bool(cut.blocks)
    assert narrowed >= 15
    assert dropped


def test_unread_channels_and_empty_blocks_are_the_first_to_go():
    rng = np.random.default_rng(0)
    block = f"{conv(16)} {conv(32)} [shortcut] from=-3"
    model = model_of(plan_of(f"{NET} {conv(32)} {block} {block} {conv(32)} {HEAD}"), rng)
    channels = trace_channels(model.plan)
    kept = {index: np.ones(len(ids), bool) for index, ids in channels.ids.items()}
    kept[7][rng.permutation(32)[:8]] = False
    silence(model, Cut(kept, [Block(4, 6)]))

    images = rng.integers(0, 256, (4, 16, 16, 3), np.uint8)
    batch = MiniBatch(images, np.tile(np.float32([0.5, 0.5, 0.4, 0.4, 0]), (4, 1, 1)), [])
    importance = measure_importance(
        network_of(model), channels, residual_blocks(model.plan), [batch]
    )
    assert importance.blocks[Block(1, 3)] > importance.blocks[Block(4, 6)] == 0
    assert ((importance.channels[channels.ids[7]] > 0) == kept[7]).all()
    smaller = cut_model(model, order_removals(model.plan, channels, importance, CPU_COSTS).cut(3))
    assert [shape.channels for shape in smaller.plan.shapes] == [32, 16, 32, 32, 24, 6, 6]
    torch.testing.assert_close(network_of(smaller)(noise(2)), network_of(model)(noise(2)))


def test_refitting_lets_copies_stand_in_for_removed_channels():
    model = model_of(
        plan_of(f"{NET} {conv(16, 'size=3')} {conv(8, 'size=3')} {HEAD}"), np.random.default_rng(0)
    )
    for array in model.weights.layers[0].values():
        array[8:] = array[:8]
    kept = {index: np.arange(width) < 8 for index, width in enumerate([3, 16, 8, 6, 6], IMAGE)}
    whole, plain = network_of(model), cut_model(model, Cut(kept))
    mended = refitted(plain, whole, Cut(kept), noise(8, 1))
    errors = [(network_of(x)(noise(2))[0] - whole(noise(2))[0]).std() for x in (plain, mended)]
    assert errors[1] < errors[0] / 10


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov4", "yolov7-tiny"])
def test_widths_stay_whole_registers_and_only_the_needed_lines_change(name):
    plan = load_plan(ROOT / f"cfg/{name}.cfg")
    removals = random_removals(plan, np.random.default_rng(0), GPU_COSTS)
    cut = removals.cut(len(removals.steps) // 2)
    model = Model(plan, random_weights(plan_of(f"{NET} [max]")), [])
    model.weights.layers.clear()
    smaller = cut_model(model, cut).plan
    assert all(shape.channels % 8 == 0 or shape.channels == 255 for shape in smaller.shapes)
    assert sum(x.flops for x in smaller.layers) < sum(x.flops for x in plan.layers) / 2
    assert len(smaller.layers) == len(plan.layers) - 3 * len(cut.blocks)
    assert bool(cut.blocks) == (name == "yolov4")
    assert {line.split("=")[0] for line in {*smaller.lines} - {*plan.lines}} <= {
        "filters",
        "layers",
    }
    numbers = [int(line.split()[2]) for line in smaller.lines if line.startswith("# layer ")]
    assert numbers == [*range(len(smaller.layers))]


def test_layers_that_cannot_be_narrowed_are_named():
    plan = plan_of(f"{NET} {conv(16)} [reorg3d] stride=2 {conv(16)} [cbam] {conv(16)} {HEAD}")
    assert [layer.index for layer in opaque_layers(plan)] == [1, 3]
    removals = random_removals(plan, np.random.default_rng(0))
    kept = removals.cut(len(removals.steps)).kept
    assert [kept[index].sum() for index in (0, 2, 4)] == [16, 16, 8]
