"""OpenVINO, the fastest back end on a CPU."""

import threading
from functools import cache, partial
from typing import Any

import cv2

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.plan import Plan
from darknet_py.errors import warn
from darknet_py.graph.int8_schemes import for_openvino
from darknet_py.infer.backends.engine import Engine, Session
from darknet_py.infer.backends.graph_engine import GraphEngine
from darknet_py.infer.backends.locks import in_forked_child, never_freed_after_fork
from darknet_py.infer.backends.telemetry import import_openvino
from darknet_py.infer.runtime import Runtime
from darknet_py.processes.cores import usable_cores
from darknet_py.weights.format import Weights

_CV_CPU_AVX2, _CV_CPU_AVX512 = 11, 13  # OpenCV's constants, which its Python module leaves out


def build(plan: Plan, weights: Weights, runtime: Runtime) -> Engine:
    in_bf16 = runtime.precision == "bf16"
    if in_bf16 and not has_bf16():
        warn("this CPU has no bf16 instructions, so it runs in fp32")
        in_bf16 = False
    # Winograd's method needs fp32's precision.
    winograd, session = not in_bf16 and winograd_pays(), partial(openvino_session, in_bf16=in_bf16)
    return GraphEngine(plan, weights, runtime, session, for_openvino, winograd)


def has_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def winograd_pays() -> bool:
    """Whether this CPU has AVX2 alone. With AVX-512, the products to be saved cost half as much."""
    return cv2.checkHardwareSupport(_CV_CPU_AVX2) and not cv2.checkHardwareSupport(_CV_CPU_AVX512)


def openvino_session(
    model: bytes, in_bf16: bool = False, *, streams: int = 1, weights: bytes = b""
) -> Session:
    """Compiles a serialised ONNX model for the CPU, to be called by `streams` threads at a time.

    With `weights`, the two are the contents of OpenVINO's own .xml and .bin files.
    """
    settings: dict[str, object] = {
        # Without the hint, OpenVINO computes in bf16 wherever the CPU can.
        "INFERENCE_PRECISION_HINT": "bf16" if in_bf16 else "f32",
        "ENABLE_CPU_PINNING": False,
    }
    if in_forked_child():
        # Compiling would reuse the idle stream of an earlier model, whose thread is gone.
        settings["NUM_STREAMS"] = "0"
    elif streams > 1:
        settings |= {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "NUM_STREAMS": str(streams),
            "INFERENCE_NUM_THREADS": usable_cores(),
        }
    core = _core()
    compiled = core.compile_model(core.read_model(model, weights), "CPU", settings)
    own = threading.local()  # a request has one set of buffers

    def run(*inputs: Floats) -> list[Floats]:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return list(own.request.infer(inputs, share_inputs=True, share_outputs=True).values())

    return run


@cache
def _core() -> Any:
    return never_freed_after_fork(import_openvino().Core())
