"""Chooses the device and the precision, and explains a GPU that this torch cannot drive."""

import re
import warnings

import torch

from darknet_py.errors import DarknetError, excerpt, warn
from darknet_py.nn.device.compute import PRECISIONS, Compute
from darknet_py.processes.gpu_driver import NvidiaGpu, nvidia_gpus

_FIRST_WITH_BF16 = 8  # CUDA compute capability
# PyTorch's builds, newest first: the driver that each needs, and the capabilities that it covers.
_TORCH_BUILDS = (
    ("cu130", (13, 0), (7, 5), (99, 0)),
    ("cu126", (12, 0), (5, 0), (9, 0)),
    ("cu128", (12, 0), (7, 5), (12, 9)),
    ("cu118", (11, 0), (3, 7), (9, 0)),
)


def choose_compute(device: str | torch.device, precision: str, *, training: bool) -> Compute:
    """`auto` is the best device present, with mixed precision on CUDA and fp32 elsewhere."""
    chosen = _choose_device(str(device))
    if precision == "auto":
        precision = "fp32"
        if chosen.type == "cuda":
            # Gradients need bf16's range; boxes are better served by fp16's finer steps.
            has_bf16 = torch.cuda.get_device_capability(chosen)[0] >= _FIRST_WITH_BF16
            precision = "bf16" if training and has_bf16 else "fp16"
    if precision not in PRECISIONS:
        raise DarknetError(f"torch runs auto, fp32, bf16 or fp16, not {excerpt(precision)}")
    if training and precision == "bf16" and chosen.type == "cpu" and not _cpu_has_bf16():
        warn("this CPU has no bf16 instructions, so it trains in fp32, which is faster on it")
        precision = "fp32"
    return Compute(chosen, PRECISIONS[precision])


def describe_training_device(device: str = "auto", precision: str = "auto") -> str:
    """Such as "cuda:0 (Tesla T4) in fp16". Several devices are separated by commas."""
    names = device.strip(",").split(",")
    return ", ".join(str(choose_compute(name, precision, training=True)) for name in names)


def _cpu_has_bf16() -> bool:
    # oneDNN also says yes to older AVX-512, on which it imitates bf16. torch 2.4 cannot tell.
    is_native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    is_imitated = torch.backends.cpu.get_cpu_capability() == "AVX512" and not is_native()
    has_onednn = torch.backends.mkldnn.is_available()
    return has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported() and not is_imitated


def _choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    usable = _usable_gpus()
    present = [*usable, *["mps"] * torch.backends.mps.is_available(), "cpu"]
    aliases = {"auto": present[0], "cuda": usable[0] if usable else "cuda:0", "mps:0": "mps"}
    device = f"cuda:{name}" if name.isdecimal() else aliases.get(name, name)
    if device in present and device != "cpu":
        return torch.device(device)

    unusable = {f"cuda:{i}": gpu for i, gpu in enumerate(nvidia_gpus())}
    if device in unusable:
        raise DarknetError(_why_unusable(unusable[device]))
    if device != "cpu":
        found = f"torch {torch.__version__} finds: {', '.join(present)}"
        raise DarknetError(f"there is no device {excerpt(name)}; {found}")
    if unusable:
        warn(f"running on the CPU, because {_why_unusable(unusable['cuda:0'])}")
    return torch.device(device)


def _usable_gpus() -> list[str]:
    """torch also counts GPUs that it has no code for, and fails at their first operation."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's own warnings do not name a build that works
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return [f"cuda:{index}" for index in range(count) if _has_code_for(index)]


def _has_code_for(index: int) -> bool:
    capability = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code (sm) runs only within its generation; PTX (compute) runs on all later ones.
    # ROCm's builds list neither.
    return not built or any(
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def _why_unusable(gpu: NvidiaGpu) -> str:
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
    facts = "capability {}.{}, driver for CUDA {}.{}".format(*gpu.capability, *gpu.driver_cuda)
    cause = f"torch {torch.__version__}, built for {build}, cannot drive the {gpu.name} ({facts})"
    for name, least_driver, oldest, newest in _TORCH_BUILDS:
        if gpu.driver_cuda >= least_driver and oldest <= gpu.capability <= newest:
            index = f"https://download.pytorch.org/whl/{name}"
            return f"{cause}; run: pip install --force-reinstall torch --index-url {index}"
    is_too_old = all(gpu.capability < oldest for _, _, oldest, _ in _TORCH_BUILDS)
    return f"{cause}; {'no current torch can' if is_too_old else 'update the NVIDIA driver'}"
