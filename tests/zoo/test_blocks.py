"""What each block is for, seen in its outputs."""

import pytest
import torch

from darknet_py import Network
from darknet_py.zoo import fusion, refiners
from darknet_py.zoo.builder import Builder
from tests.support import plan_of


def built(add):
    torch.manual_seed(0)
    cfg = Builder("", {"width": 32, "height": 32, "channels": 16}, "leaky")
    cfg.add("empty", {})
    result = add(cfg)
    text = " ".join(line for line in cfg.text().splitlines() if not line.startswith("#"))
    network = Network(plan_of(text)).eval()
    for name, tensor in network.named_buffers():
        tensor.fill_("var" in name)
    return network, result, torch.rand(1, 16, 32, 32, requires_grad=True)


@pytest.mark.parametrize(
    ("block", "varies"), [(refiners.squeeze_and_excite, False), (refiners.spatial_attention, True)]
)
def test_attention_scales_by_channel_or_by_point(block, varies):
    network, _, x = built(lambda cfg: block(cfg, 16))
    factors = network(x)[0] / x
    assert 0 < factors.min() < factors.max() < 1
    assert (factors.std((2, 3)).max() > 1e-3) == varies


@pytest.mark.parametrize(
    ("block", "reach"), [(refiners.atrous_pyramid, 6), (refiners.receptive_field_block, 7)]
)
def test_dilation_widens_the_receptive_field(block, reach):
    network, _, x = built(lambda cfg: block(cfg, 16))
    network(x)[0][..., 16, 16].sum().backward()
    assert (x.grad.abs().sum((0, 1)).nonzero() - 16).abs().max() == reach


@pytest.mark.parametrize(
    "mix", [fusion.adaptive_fusion, fusion.scale_wise_aggregation, fusion.bidirectional_pyramid]
)
def test_each_fused_level_keeps_its_shape_and_reads_every_level(mix):
    def add(cfg):
        levels = []
        for level in range(3):  # side by side, so that none depends on another
            cfg.route(0)
            levels.append(cfg.conv(8 << level, stride=1 << level))
        return levels, mix(cfg, levels, 8)

    network, (levels, fused), x = built(add)
    outputs = network.layer_outputs(x)
    for before, after in zip(levels, fused, strict=True):
        assert outputs[after].shape == outputs[before].shape
        slopes = torch.autograd.grad(
            outputs[after].sum(), [outputs[i] for i in levels], retain_graph=True
        )
        assert all(slope.any() for slope in slopes)
