"""ONNX Runtime, for CPUs that OpenVINO has no build for. It also checks what `export` writes."""

from darknet_py.cfg.plan import Plan
from darknet_py.graph.int8_schemes import for_onnxruntime
from darknet_py.infer.backends.engine import Engine, Session
from darknet_py.infer.backends.graph_engine import GraphEngine
from darknet_py.infer.backends.telemetry import import_onnxruntime
from darknet_py.infer.runtime import Runtime
from darknet_py.processes.cores import usable_cores
from darknet_py.weights.format import Weights

_LOG_ERRORS_ONLY = 3


def build(plan: Plan, weights: Weights, runtime: Runtime) -> Engine:
    return GraphEngine(plan, weights, runtime, onnxruntime_session, for_onnxruntime)


def onnxruntime_session(model: bytes, *, streams: int = 1) -> Session:
    """Compiles a serialised ONNX model for the CPU, to be called by `streams` threads at a time."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_ERRORS_ONLY
    # Its threads would otherwise spin after each image, on the cores that load the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if streams > 1:
        # Each caller computes too, and all share one pool, which has one thread less than this.
        options.intra_op_num_threads = max(1, usable_cores() - streams + 1)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [one.name for one in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))
