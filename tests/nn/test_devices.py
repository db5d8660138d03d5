"""Choosing a device on machines that are only pretended."""

import pytest
import torch

from darknet_py import DarknetError, DarknetWarning
from darknet_py.nn.device import choice
from darknet_py.nn.device.choice import choose_compute, describe_training_device
from darknet_py.processes.gpu_driver import NvidiaGpu

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
V100, RTX_4090 = NvidiaGpu("V100", (7, 0), (13, 0)), NvidiaGpu("RTX 4090", (8, 9), (13, 0))


@pytest.fixture
def pretend(monkeypatch):
    def machine(gpus, built=CUDA_13, is_available=True):
        monkeypatch.setattr(choice, "nvidia_gpus", lambda: gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        for name, field in (("get_device_capability", "capability"), ("get_device_name", "name")):
            monkeypatch.setattr(
                torch.cuda,
                name,
                lambda x, field=field: getattr(gpus[getattr(x, "index", x)], field),
            )

    return machine


@pytest.mark.parametrize(
    ("gpu", "built", "is_available", "remedy"),
    [
        (V100, CUDA_13, True, "whl/cu126"),
        (NvidiaGpu("GTX 1080", (6, 1), (12, 4)), CUDA_13, False, "whl/cu126"),
        (NvidiaGpu("A100", (8, 0), (12, 2)), CUDA_13, False, "whl/cu126"),
        (NvidiaGpu("T4", (7, 5), (11, 4)), CUDA_13, False, "whl/cu118"),
        (NvidiaGpu("RTX 5090", (12, 0), (12, 8)), ["sm_50", "sm_90"], True, "whl/cu128"),
        (RTX_4090, [], False, "whl/cu130"),  # a build for the CPU
        (NvidiaGpu("T4", (7, 5), (10, 2)), CUDA_13, False, "update the NVIDIA driver"),
        (NvidiaGpu("GTX 680", (3, 0), (11, 4)), CUDA_13, False, "no current torch can"),
    ],
)
def test_a_gpu_that_torch_cannot_drive_is_named_with_the_remedy(
    pretend, gpu, built, is_available, remedy
):
    pretend([gpu], built, is_available)
    with pytest.warns(
        DarknetWarning, match=f"running on the CPU, because .* {gpu.name} .*{remedy}"
    ):
        assert describe_training_device() == "cpu in fp32"
    with pytest.raises(DarknetError, match=f"cannot drive the {gpu.name} .*{remedy}"):
        choose_compute("cuda", "auto", training=True)
    assert describe_training_device("cpu") == "cpu in fp32"


def test_auto_takes_the_first_gpu_that_works_in_its_best_precision(pretend):
    pretend([V100, RTX_4090])
    assert describe_training_device() == "cuda:1 (RTX 4090) in bf16"
    pretend([V100, RTX_4090], ["sm_70", "compute_80"])
    assert describe_training_device("0,1") == "cuda:0 (V100) in fp16, cuda:1 (RTX 4090) in bf16"


@pytest.mark.parametrize(
    ("capability", "by_onednn", "is_native", "expected"),
    [
        ("AVX2", False, False, "fp32"),
        ("AVX512", True, False, "fp32"),
        ("AVX512", True, True, "bf16"),
    ],
)
def test_a_cpu_without_bf16_trains_in_fp32_and_says_so(
    monkeypatch, recwarn, capability, by_onednn, is_native, expected
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: by_onednn, False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_native, False)
    assert describe_training_device("cpu", "bf16") == f"cpu in {expected}"
    assert ["no bf16" in str(x.message) for x in recwarn] == [True] * (expected == "fp32")
