"""Runs a file that `export` wrote, so that a user can try and score what they ship."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from darknet_py.boxes.geometry import Floats
from darknet_py.cfg.class_thresholds import lowest
from darknet_py.cfg.layers.heads import FIRST_CLASS
from darknet_py.cfg.plan import Plan, load_plan, parse_plan
from darknet_py.errors import DarknetError, Place, excerpt, warn
from darknet_py.files.io import StrPath
from darknet_py.graph.layouts import engine_rows
from darknet_py.infer.backends.engine import Engine, Session
from darknet_py.infer.backends.sessions import parallel_streams
from darknet_py.infer.exported_files import ExportedFile
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import Pixels

_NMS_KEYS = ("nms_kind", "beta_nms", "soft_nms_sigma")  # of a head's keys, those outside the graph


def plan_for(file: ExportedFile, cfg: StrPath, overrides: Iterable[str]) -> Plan:
    """The plan that says how to prepare a file's input, and which NMS follows it.

    That is `cfg`'s plan at the file's size. If `cfg` is the file itself, it is a stand-in, of
    which only the input, the classes and the kind of NMS mean anything.
    """
    own = file.interface
    keys = [f"net.width={own.width}", f"net.height={own.height}"]
    keys += [f"net.letter_box={int(own.letter_box)}", f"net.tile={own.tile}"]
    for override in overrides:
        section, _, key = "".join(override.lower().split()).partition("=")[0].partition(".")
        if section != "net" and (own.nms or key not in _NMS_KEYS):
            cause = f"{excerpt(override)} cannot change it; export it again with that setting"
            raise DarknetError(cause, file.path)
        keys.append(override)
    has_cfg = Path(cfg) != file.path
    plan = load_plan(cfg, keys) if has_cfg else _stand_in(file, keys)
    if (plan.net.width, plan.net.height) != (own.width, own.height):
        cause = f"it takes only {own.width}x{own.height}; export it again for another size"
        raise DarknetError(cause, file.path)
    slots = sum(plan.slot_counts) if has_cfg else own.slots
    if (plan.net.channels, plan.classes, slots) != (own.channels, len(own.names), own.slots):
        cause = f"it was not exported from {plan.path}" if has_cfg else "its channels are fixed"
        raise DarknetError(f"{cause}; it needs no cfg, and runs as it is", file.path)
    return plan


def _stand_in(file: ExportedFile, overrides: list[str]) -> Plan:
    own, classes = file.interface, len(file.interface.names)
    words = f"[net] channels={own.channels} [avgpool] [convolutional] "
    words += f"filters={classes + FIRST_CLASS} [yolo] classes={classes}"
    if not own.slots:
        words = f"[net] channels={own.channels} [avgpool] [connected] output={classes}"
    elif own.soft_sigma:
        words += f" nms_kind=softnms soft_nms_sigma={own.soft_sigma}"
    elif own.nms_exponent is not None:
        words += f" nms_kind=diounms beta_nms={own.nms_exponent}"
    plan = parse_plan(words.split(), file.path, overrides)
    # Messages must name the file alone, since it has no lines.
    for section in (layer.section for layer in plan.layers):
        section.place = place = Place(file.path)
        section.entries = {key: x._replace(place=place) for key, x in section.entries.items()}
    return plan


def run_in_batches(session: Session, inputs: Floats, batch: int | None) -> list[list[Floats]]:
    """The outputs of each run. With a fixed `batch`, repeated images fill the last run."""
    step, runs = batch or len(inputs), []
    for start in range(0, len(inputs), step):
        full = np.resize(inputs[start : start + step], (step, *inputs.shape[1:]))
        runs.append([output.copy() for output in session(full)])
    return runs


class ExportedEngine(Engine):
    """Runs an exported file's own graph, with its decoding and any NMS that it holds."""

    def __init__(self, plan: Plan, file: ExportedFile, runtime: Runtime) -> None:
        if runtime.precision != "auto":
            cause = "its precision was fixed by export; leave out the precision, or export it again"
            raise DarknetError(cause, file.path)
        if runtime.device not in ("auto", "cpu") or runtime.backend == "torch":
            cause = "an exported model runs here only on the CPU, in its format's own runtime"
            raise DarknetError(cause, file.path)
        super().__init__(plan)
        self._path, self._interface = file.path, file.interface
        self._session = file.session(runtime.backend)
        self.batch_size = file.interface.batch or 1
        # A stream takes one image at a time, and would fill the rest of a batch with copies of it.
        self.streams = parallel_streams() if self.batch_size == 1 else 1
        self._has_warned = False

    def following_nms(self, overlap: float | None, agnostic: bool) -> tuple[float | None, bool]:
        """A user's settings for the NMS after this engine, which must not undo the file's own."""
        if not (own := self._interface.nms):
            return overlap, agnostic
        if overlap not in (None, own.overlap):
            cause = f"its NMS is fixed at {own.overlap}; export it again for {overlap}"
            raise DarknetError(cause, self._path)
        if agnostic and not own.agnostic:
            cause = "its NMS works class by class; export it again as agnostic"
            raise DarknetError(cause, self._path)
        # Only boxes from different tiles have not yet met.
        return own.overlap if self.plan.net.tile else 1, own.agnostic

    def prepare(self) -> None:
        self._session.prepare()

    def __call__(self, inputs: Floats) -> Floats:
        runs = run_in_batches(self._session, inputs, self.batch_size)
        each = [rows for outputs in runs for rows in engine_rows(self._interface, outputs)]
        # After NMS the images have different numbers of rows. Rows of zeros count for nothing.
        result = np.zeros((len(inputs), max(map(len, each)), *each[0].shape[1:]), np.float32)
        for padded, rows in zip(result, each, strict=False):
            padded[: len(rows)] = rows
        return result

    def likely_rows(self, images: Sequence[Pixels], thresh: float) -> list[Floats]:
        nms = self._interface.nms
        # The margin keeps `detect` quiet, whose default is 0.24 where that of `export` is 0.25.
        if nms and thresh < 0.95 * lowest(nms.score) and not self._has_warned:
            self._has_warned = True
            cause = (
                f"its NMS drops scores of {lowest(nms.score)} or less, which also lowers its mAP"
            )
            warn(f"{cause}; to compare it with the network, export it without NMS", self._path)
        return super().likely_rows(images, thresh)
