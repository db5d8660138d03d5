from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError, Network
from darknet_py.nn.device.choice import choose_compute
from darknet_py.nn.layers.activations import ACTIVATIONS
from tests.support import plan_of, run_python

NET = "[net] width=8 height=8 channels=3"


def test_forward_gives_the_inputs_of_the_heads(project):
    network, images = Network.from_cfg("net.cfg", "start.weights"), torch.rand(2, 3, 64, 96)
    outputs = network.layer_outputs(images)
    assert len(outputs) == len(network.plan.layers)
    for head, raw in zip(network.plan.heads, network(images), strict=True):
        assert torch.equal(raw, outputs[head.index - 1])
        assert torch.allclose(outputs[head.index][:, 4], raw[:, 4].sigmoid())


def test_weights_round_trip_byte_for_byte(project):
    Network.from_cfg("net.cfg", "expected.weights").save_weights("copy.weights")
    assert Path("copy.weights").read_bytes() == Path("expected.weights").read_bytes()


def test_a_new_network_starts_as_darknets_does():
    network = Network(plan_of(f"{NET} [conv] filters=64 size=3 batch_normalize=1 [conv]"))
    first, second = (module.stored_tensors() for module in network.layers)
    assert first["kernel"].abs().max().item() == pytest.approx((2 / 27) ** 0.5, rel=0.02)
    assert not any(t.any() for t in (first["variance"], first["mean"], second["bias"]))


def test_outputs_and_gradients_stay_channels_last():
    network, strides = Network.from_cfg("cfg/yolov4-tiny.cfg"), []

    def watch(module, inputs, output):
        strides.append(output.stride(1))
        output.register_hook(lambda gradient: strides.append(gradient.stride(1)))

    for module in network.layers:
        module.register_forward_hook(watch)
    heads = network(torch.rand(2, 3, 64, 64))
    torch.autograd.backward(heads, [torch.ones_like(head) for head in heads])
    assert strides == [1] * 2 * 36


def test_a_route_past_a_dropout_sees_the_dropped_values():
    network = Network(plan_of(f"{NET} [conv] [dropout] probability=.5 [route] layers=0,1"))
    [output] = network(torch.rand(4, 3, 8, 8))
    assert torch.equal(output[:, 0], output[:, 1])
    assert 0.3 < (output == 0).float().mean() < 0.7
    assert network.eval()(torch.rand(4, 3, 8, 8))[0].all()


def test_upsample_enlarges_and_a_negative_stride_sums():
    network = Network(plan_of(f"{NET} [upsample] stride=3 scale=.5 [upsample] stride=-3"))
    images = torch.rand(1, 3, 8, 8)
    larger, back = network.layer_outputs(images)
    assert torch.equal(larger, images.repeat_interleave(3, 2).repeat_interleave(3, 3) / 2)
    assert torch.allclose(back, images * 4.5)


@given(
    st.sampled_from(["conv", "maxpool"]),
    *[st.integers(1, 4)] * 2,
    st.integers(0, 2),
    *[st.integers(6, 13)] * 2,
)
def test_planned_shapes_are_the_real_ones(section, size, stride, antialiasing, width, height):
    keys = f"size={size} stride={stride} antialiasing={antialiasing}"
    plan = plan_of(f"[net] width={width} height={height} channels=1 [{section}] {keys}")
    [output] = Network(plan)(torch.rand(1, 1, height, width))
    assert output.shape[1:] == plan.shapes[0]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_activation_has_the_right_gradient(name):
    x = torch.linspace(-5.03, 5.11, 24, dtype=torch.float64).reshape(1, 4, 2, 3).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: ACTIVATIONS[name](x.clone()), x)


def test_a_missing_device_lists_those_present():
    with pytest.raises(DarknetError, match=r"no device 'cuda:99'.*cpu"):
        choose_compute("cuda:99", "auto", training=True)


@pytest.mark.cuda
def test_auto_is_cuda_in_mixed_precision():
    compute = choose_compute("auto", "auto", training=True)
    assert compute.is_cuda
    assert compute.dtype != torch.float32


@pytest.mark.parametrize(
    "setting",
    [
        "pass",
        "torch.backends.cudnn.conv.fp32_precision = 'tf32'",
        "torch.backends.fp32_precision = 'ieee'",
    ],
)
def test_cudnn_is_held_to_fp32_whichever_switches_a_program_uses(setting):
    if not hasattr(torch.backends.cudnn, "conv"):
        pytest.skip("this torch has only the older switch")
    program = f"""import torch; from darknet_py.nn.device.compute import cudnn_settings
{setting}
with cudnn_settings(True, True):
    print(torch.backends.cudnn.conv.fp32_precision)"""
    assert "tf32" not in run_python("-c", program).out
