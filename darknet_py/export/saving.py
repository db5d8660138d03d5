"""Saves a network for another runtime, after checking that it gives the network's own answers."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.layers import XnorConvolutional
from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, excerpt, warn
from darknet_py.export import check
from darknet_py.export.formats import FORMATS, NCNN, ONNX, ExportFormat
from darknet_py.files.io import atomic_write, file_errors
from darknet_py.files.outputs import Kind, Outputs
from darknet_py.graph.builder import IR_VERSIONS, OPSET
from darknet_py.graph.int8 import Quantisation
from darknet_py.graph.int8_schemes import for_onnxruntime, for_openvino, for_tensorrt
from darknet_py.graph.interface import LAYOUTS, Interface
from darknet_py.graph.models import portable_model
from darknet_py.graph.nms import Thresholds
from darknet_py.graph.opsets import OLDEST_FOR_INT8, OLDEST_FOR_NMS
from darknet_py.infer.backends.calibration import calibrate
from darknet_py.infer.backends.openvino import winograd_pays
from darknet_py.infer.exported import run_in_batches
from darknet_py.infer.exported_files import session_factory
from darknet_py.infer.runtime import Runtime
from darknet_py.weights.format import Weights

_LARGEST_BATCH = 1024


class Export(NamedTuple):
    """The options of an export."""

    precision: str = "fp32"
    nms: Thresholds | None = None
    calibration: Path | None = None  # a list or a folder of images, for int8
    overwrite: bool = False  # whether to replace a model that another program wrote
    layout: str = "darknet"
    batch: int | None = None  # None leaves it free
    opset: int = OPSET
    tensorrt: bool = False  # whether int8 keeps to the rules of TensorRT


class Saved(NamedTuple):
    """The files that an export wrote, and how far their answers are from the torch network's."""

    paths: list[Path]
    error: float


def export_model(
    plan: Plan, weights: Weights, names: Sequence[str], path: Path, export: Export
) -> Saved:
    """Saves the model at `path`, in the format that its suffix names."""
    outputs = Outputs([plan.path, weights.path, export.calibration], export.overwrite)
    if path.suffix.lower() not in FORMATS and not outputs.is_input(path):  # `claim` names that
        choices = ", ".join(f"{suffix} for {x.name}" for suffix, x in FORMATS.items())
        raise DarknetError(f"the output's name must end in {choices}", path)
    file_format = FORMATS.get(path.suffix.lower(), ONNX)
    _require_valid(export)
    _require_format_holds(file_format, export, path)
    _require_exportable(plan, weights, export)
    paths = _claimed(outputs, path, file_format)
    if export.calibration and export.precision != "int8":
        cause = f"only int8 is calibrated, so these images are not used in {export.precision}"
        warn(cause, export.calibration)

    interface = replace(
        Interface.of(plan, names),
        layout=export.layout,
        batch=1 if file_format is NCNN else export.batch and int(export.batch),
        nms=export.nms,
    )
    int8 = _quantisation(plan, weights, export, file_format) if export.precision == "int8" else None
    # The other formats only store weights in fp16, and their runtimes choose how to compute.
    half = export.precision == "fp16" and file_format is ONNX
    with np.errstate(over="ignore"):  # a weight too large for fp16 fails the check below
        model = portable_model(plan, weights, interface, half, int8, int(export.opset))
        with file_errors("write a draft of it in the temporary folder", path):
            files, session = file_format.convert(plan, interface, model, export.precision == "fp16")

    inputs = check.checked_inputs(plan, export.calibration if int8 else None)
    runs = run_in_batches(session, inputs, interface.batch)
    expected = _expected(plan, weights, inputs, export, file_format)
    error = check.checked_error(
        plan, weights, interface, inputs, runs, expected, export.precision, path
    )
    with ExitStack() as stack:  # all are written before any replaces an old one
        for one, content in zip(paths, files, strict=True):
            stack.enter_context(atomic_write(one)).write(content)
    return Saved(paths, error)


def _require_valid(export: Export) -> None:
    """Raise for options that no format can meet."""
    precision, batch, opset = export.precision, export.batch, export.opset
    if precision not in check.TOLERANCES:
        raise DarknetError(f"export writes fp32, fp16 or int8, not {excerpt(precision)}")
    if export.layout not in LAYOUTS:
        raise DarknetError(f"the layout is {' or '.join(LAYOUTS)}, not {export.layout!r}")
    if not (batch is None or (isinstance(batch, Integral) and 1 <= batch <= _LARGEST_BATCH)):
        raise DarknetError(f"a fixed batch has 1 to {_LARGEST_BATCH} images, not {batch!r}")
    if not (isinstance(opset, Integral) and opset in IR_VERSIONS):
        raise DarknetError(f"the opset is {min(IR_VERSIONS)} to {max(IR_VERSIONS)}, not {opset!r}")
    if export.nms and export.layout == "ultralytics":
        raise DarknetError("programs that read the ultralytics layout do the NMS; leave it out")
    if export.nms and opset < OLDEST_FOR_NMS:
        raise DarknetError(f"NMS needs opset {OLDEST_FOR_NMS} or later")
    if export.tensorrt and precision != "int8":
        raise DarknetError(f"TensorRT's rules change only int8; leave them out for {precision}")
    if precision == "int8" and opset < OLDEST_FOR_INT8:
        raise DarknetError(f"int8 needs opset {OLDEST_FOR_INT8} or later")


def _require_format_holds(file_format: ExportFormat, export: Export, path: Path) -> None:
    name, package, is_ncnn = file_format.name, file_format.package, file_format is NCNN
    for is_wrong, cause in (
        (file_format is not ONNX and export.opset != OPSET, "only ONNX has an opset"),
        (file_format is not ONNX and export.tensorrt, "TensorRT reads only ONNX"),
        (is_ncnn and export.nms, "ncnn cannot hold the NMS; export without it"),
        (is_ncnn and (export.batch or 1) > 1, "ncnn takes one image at a time, not a batch"),
        (is_ncnn and export.precision == "int8", "for ncnn export fp32, then use its ncnn2int8"),
        (package and not find_spec(package), f"checking it needs {name}: pip install {package}"),
    ):
        if is_wrong:
            raise DarknetError(cause, path)


def _require_exportable(plan: Plan, weights: Weights, export: Export) -> None:
    for layer in plan.recurrent_layers:
        cause = f"[{layer.section.name}] keeps a state between frames, which export cannot hold"
        raise DarknetError(cause, layer.section.place)
    if export.nms or export.layout == "ultralytics":
        plan.require_detector()
        if plan.tree_layer:
            cause = "the graph cannot choose a box's class in a tree"
            remedy = "export it in the darknet layout, without NMS"
            raise DarknetError(f"{cause}; {remedy}", plan.tree_layer.place_of("tree"))
    if export.nms and plan.heads[-1].soft_sigma:
        cause = "the graph cannot hold softnms; export without NMS, or choose another nms_kind"
        raise DarknetError(cause, plan.heads[-1].place_of("nms_kind"))
    for head in plan.heads:
        head.check_anchors()
    weights.require(plan)


def _claimed(outputs: Outputs, path: Path, file_format: ExportFormat) -> list[Path]:
    """The main file's path, and then its companions'."""
    # OpenVINO and ncnn both name their weights NAME.bin, and nothing in those bytes says whose
    # they are. So they are an earlier output only if no other format's main file lies beside them.
    others = [x for x, one in FORMATS.items() if one.companions and one is not file_format]
    is_own = path.exists() and not any(path.with_suffix(x).exists() for x in others)
    unmarked = Kind("a file", b"", lambda _: is_own)
    companions = [
        outputs.claim(path.with_suffix(suffix), kind or unmarked)
        for suffix, kind in file_format.companions.items()
    ]
    return [outputs.claim(path, file_format.kind), *companions]


def _quantisation(
    plan: Plan, weights: Weights, export: Export, file_format: ExportFormat
) -> Quantisation:
    scheme = for_onnxruntime if file_format is ONNX else for_openvino
    # Calibration is most of the work, and on a CPU OpenVINO is the fastest at it.
    backend = Runtime("cpu", "int8").chosen_backend()
    winograd = backend == "openvino" and winograd_pays()
    measured = calibrate(plan, weights, export.calibration, session_factory(backend), winograd)
    return (for_tensorrt if export.tensorrt else scheme)(plan, measured)


def _expected(
    plan: Plan, weights: Weights, inputs: Floats, export: Export, file_format: ExportFormat
) -> Floats:
    """The torch network's outputs for (B, C, H, W) inputs, as an engine gives them."""
    if export.precision == "fp32" and any(isinstance(x, XnorConvolutional) for x in plan.layers):
        from darknet_py.export.xnor import outputs_with_runtimes_signs  # imports torch

        return outputs_with_runtimes_signs(plan, weights, inputs, file_format, int(export.opset))
    return Runtime("cpu", "fp32", "torch").build(plan, weights)(inputs)
