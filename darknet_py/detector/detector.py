"""`Detector`. Each of its methods calls the code behind one of the commands."""

import os
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast, overload

from darknet_py.cfg.class_filter import ClassFilter, class_ids
from darknet_py.cfg.class_names import some_names
from darknet_py.cfg.class_thresholds import (
    DEFAULT_THRESH,
    Conf,
    Threshold,
    require_fraction,
    threshold_of,
)
from darknet_py.cfg.data_file import DataFile, Names, is_data_file, load_data_file
from darknet_py.detections import Detections, shown
from darknet_py.detector.arguments import cfg_overrides, checked, size_overrides
from darknet_py.detector.sources import model_of, with_names
from darknet_py.errors import DarknetError, counted, warn
from darknet_py.evaluate.coco import coco_scorer
from darknet_py.evaluate.mean_ap import Criteria
from darknet_py.evaluate.report.files import ReportFiles
from darknet_py.evaluate.report.score import DetailedScore, evaluate_in_detail
from darknet_py.evaluate.validation import in_dataset_order, load_validation_set
from darknet_py.export.saving import Export, export_model
from darknet_py.files.io import StrPath
from darknet_py.files.paths import locate
from darknet_py.graph.builder import OPSET
from darknet_py.graph.nms import Thresholds
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.model import (
    Trained,
    build_engine,
    build_predictor,
    default_threshold,
    with_hier,
)
from darknet_py.infer.pipeline import run_in_order
from darknet_py.infer.predictor import NMS_THRESH, Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.infer.stream import StreamSource, stream_detections
from darknet_py.media.images import decode_source, image_size, source_name
from darknet_py.media.sources import GivenImage, rereadable
from darknet_py.processes.environment import short_spins
from darknet_py.progress import progress_bar
from darknet_py.projects.unlisted import warn_of_unlisted_images
from darknet_py.tracking.lines import GivenLines
from darknet_py.train.config import build_config
from darknet_py.train.monitoring.functions import FunctionCallback, OnEvaluation, OnIteration
from darknet_py.weights.format import Weights, write_weights
from darknet_py.weights.model import Model, with_cfg

if TYPE_CHECKING:
    import torch

    from darknet_py.nn.network import Network
    from darknet_py.pruning.table import Pruned


class Detector:
    """A network that finds objects in images and videos, and can be trained, scored and exported.

    >>> detector = Detector("cfg/yolov4.cfg", "yolov4.weights", names="data/coco.names")
    >>> found = detector("dog.jpg", conf=0.25)

    `cfg` may be a model's name, such as "yolov4-tiny", whose official weights are then downloaded;
    weights that were trained here, a YOLOv5 checkpoint or an exported file, which bring their cfg
    and names; or a `Network`, whose weights are copied as they are now.
    `names` is a .names or .data file, a list, or a dict by class number. Without any, classes go by
    number. `nms` is the overlap above which a box is suppressed, and `classes` are the only ones to
    find, by name or number. `agnostic` gives a box only its best class, and suppresses across
    classes. `set` overrides cfg keys, as in {"yolo.nms_kind": "diounms"}. The other arguments are
    the command line's flags of the same names.
    """

    @checked
    def __init__(
        self,
        cfg: "StrPath | Network",
        weights: StrPath | None = None,
        names: Names | None = None,
        *,
        width: int | None = None,
        height: int | None = None,
        tile: int | None = None,
        nms: float | None = None,
        classes: ClassFilter | None = None,
        agnostic: bool = False,
        hier: float | None = None,
        set: Mapping[str, object] | None = None,
        device: "str | torch.device" = "auto",
        backend: str = "auto",
        precision: str = "auto",
        letter_box: bool = False,
        calibrate: StrPath | None = None,
    ) -> None:
        if hier is not None:
            require_fraction("hier", hier)
        overrides = cfg_overrides(set, width=width, height=height, tile=tile)
        overrides += ["net.letter_box=1"] if letter_box else []
        self._cfg, model = model_of(cfg, weights, overrides)
        data = load_data_file(names) if is_data_file(names) else None
        if data and precision == "int8":
            calibrate = calibrate or data.own_images
        # `val` matches the weights' own names to a dataset's, whatever they are called here.
        self._named = model if model.has_names else None
        model = with_names(model, None if data and "names" not in data.entries else names, cfg)
        self._plan, self.names = with_hier(model.plan, hier), model.names
        calibration = Path(calibrate) if calibrate else None
        self._runtime = Runtime(str(device), precision, backend, calibration)
        self._settings = self._detection_settings(nms, classes, agnostic)
        self._loaded: tuple[Engine, Trained] | None = None
        self.weights: Path | None = None  # their file
        if model.weights:
            has_file = weights is not None or isinstance(cfg, str | os.PathLike)
            self._load(model.weights, model.weights.path if has_file else None)

    def __repr__(self) -> str:
        """The model and its classes, and the settings that are not the defaults."""
        net, settings, runtime = self._plan.net, self._settings, self._runtime
        chosen = [self.names[number] for number in sorted(settings.get("classes", ()))]
        facts = {
            "weights": self.weights or ("a Network's" if self._loaded else "none yet"),
            "input": f"{net.width}x{net.height}",
            "names": some_names(self.names),
            "classes": some_names(chosen),
            "letter_box": net.letter_box,
            "tile": net.tile,
            "nms": settings.get("nms"),
            "agnostic": settings.get("agnostic"),
            "device": runtime.device,
            "backend": runtime.backend,
            "precision": runtime.precision,
        }
        lines = [f"  {key}: {value}" for key, value in facts.items() if value and value != "auto"]
        title = f"Detector {self._plan.name}, {counted(len(self.names), 'class')}"
        return "\n".join([title, *lines])

    @overload
    def __call__(
        self,
        source: GivenImage,
        conf: Conf | None = ...,
        nms: float | None = ...,
        classes: ClassFilter | None = ...,
        *,
        agnostic: bool | None = ...,
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        source: list[GivenImage] | tuple[GivenImage, ...],
        conf: Conf | None = ...,
        nms: float | None = ...,
        classes: ClassFilter | None = ...,
        *,
        agnostic: bool | None = ...,
    ) -> list[Detections]: ...

    @checked
    def __call__(
        self,
        source: GivenImage | list[GivenImage] | tuple[GivenImage, ...],
        conf: Conf | None = None,
        nms: float | None = None,
        classes: ClassFilter | None = None,
        *,
        agnostic: bool | None = None,
    ) -> Detections | list[Detections]:
        """`detector test` on an image. A list of them, or a batch in one array, gives a list.

        An image is a path, an open file, a file's bytes, a PIL image, a (H, W, 3) array in BGR
        order or a (3, H, W) tensor in RGB order. `conf` is the score to exceed, or a dict of them
        by class. `nms`, `classes` and `agnostic` replace the detector's own.
        """
        thresh = self._threshold(conf)
        predictor, results = self._predictor(nms, classes, agnostic), []
        is_batch = isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4
        sources = [*map(rereadable, cast(Any, source if is_batch else [source]))]
        read = partial(decode_source, channels=self._plan.net.channels)
        run, ahead = partial(predictor, thresh=thresh), len(sources) > 1
        with closing(run_in_order(predictor.engine, sources, read, run, ahead)) as each:
            for one, done in each:
                if isinstance(done, DarknetError):
                    raise done
                if done.image.flaw:
                    warn(done.image.flaw, source_name(one))
                found, size = shown(done.result, self.names), image_size(done.image.pixels)
                results.append(Detections.from_scored(found, *size, self.names, one))
        return results if is_batch else results[0]

    @checked
    def stream(
        self,
        source: StreamSource,
        conf: Conf | None = None,
        nms: float | None = None,
        classes: ClassFilter | None = None,
        *,
        agnostic: bool | None = None,
        track: bool = False,
        lines: GivenLines = (),
        fps: float | None = None,
        insecure: bool = False,
    ) -> Generator[Detections, None, None]:
        """One result for each frame of a video, a URL or a camera, as `detector demo` finds it.

        A folder, a pattern, a list file or any iterable of images gives one result for each image,
        at `fps` a second (default 25). `insecure` accepts any TLS certificate.
        `track` gives each object a `track_id`, and each result the `counts` so far. `lines` are
        (x1, y1, x2, y2) in pixels, whose crossings are counted; they turn `track` on.
        """
        thresh, predictor = self._threshold(conf), self._predictor(nms, classes, agnostic)
        return stream_detections(predictor, source, self.names, thresh, track, lines, fps, insecure)

    @checked
    @short_spins()
    def train(
        self,
        data: StrPath,
        weights: StrPath | None = None,
        *,
        clear: bool = False,
        map: bool = False,
        plain: bool = False,
        seed: int | None = None,
        workers: int | None = None,
        set: Mapping[str, object] | None = None,
        progress: bool = True,
        on_iteration: OnIteration | None = None,
        on_evaluation: OnEvaluation | None = None,
    ) -> Path:
        """`detector train`, starting from `weights` or else from this detector's own.

        `set` overrides cfg keys, as in {"net.batch": 16}. `progress` is shown on stderr. Either
        callback stops the run by returning True. The detector takes on the new weights, whose path
        is returned.
        """
        from darknet_py.train.distributed.launch import train
        from darknet_py.train.monitoring.progress import ProgressView

        own = self._own_weights("train") if self._loaded else None
        with ExitStack() as stack:
            config = build_config(
                data,
                self._cfg.with_overrides(cfg_overrides(set)),
                weights or self.weights or (self._temporary_file(own, stack) if own else None),
                clear=clear,
                plain=plain,
                validate=map or on_evaluation is not None,
                seed=seed,
                workers=workers,
                device=self._runtime.device,
                precision=self._runtime.precision,
            )
            warn_of_unlisted_images(config.data)
            view = stack.enter_context(closing(ProgressView(on_stderr=True))) if progress else None
            callback = FunctionCallback(on_iteration, on_evaluation, view)
            result = train(config, callback, callback.stopping_on_ctrl_c)
        if result.is_leader:
            model = with_cfg(result.plan, result.weights)
            self._plan, self.names = result.plan, model.names
            self._cfg, self._named = result.plan, model if model.has_names else None
            self._load(model.weights, result.weights)
        if callback.is_interrupted:
            raise KeyboardInterrupt
        return result.weights

    @checked
    @short_spins()
    def prune(
        self,
        data: StrPath,
        name: StrPath,
        *,
        speedup: float | None = None,
        epochs: float | None = None,
        minutes: float | None = None,
        seed: int | None = None,
        workers: int | None = None,
        overwrite: bool = False,
        progress: bool = True,
    ) -> "Pruned":
        """`prune`: write a faster model as NAME.cfg, NAME.weights and NAME.names.

        This detector stays as it is. The result prints as the command's table, and
        `Detector(result.weights)` runs the new model.
        """
        from darknet_py.pruning.inputs import read_inputs
        from darknet_py.pruning.program import prune_in_program
        from darknet_py.pruning.stages import Goal

        goal = Goal(speedup, epochs, minutes)
        names, record = (own.names, own.record) if (own := self._named) else (self.names, None)
        model = Model(self._plan, self._own_weights("prune"), names, record)
        inputs = read_inputs(data, model, self._runtime, seed=seed, workers=workers)
        return prune_in_program(inputs, os.fspath(name), goal, overwrite, progress)

    @checked
    def val(
        self,
        data: StrPath,
        *,
        iou_thresh: float = 0.5,
        conf: Conf = DEFAULT_THRESH,
        nms: float | None = None,
        classes: ClassFilter | None = None,
        agnostic: bool | None = None,
        points: int = 0,
        coco: bool | StrPath = False,
        exif: str | None = None,
        valid: StrPath | None = None,
        report: StrPath | None = None,
        out: StrPath | None = None,
        overwrite: bool = False,
    ) -> DetailedScore:
        """`detector map`. `coco` adds COCO's figures, against that file or else the labels.

        `valid` is a list or a folder to score in place of the .data file's. `report` names an HTML
        page of the errors to write, and `out` a JSON file with the same facts.
        `exif` is "upright" or "stored": how the `coco` file's boxes were drawn on rotated photos.
        """
        require_fraction("iou_thresh", iou_thresh)
        data_file = load_data_file(data)
        predictor, names = self._predictor_for(data_file, nms, classes, agnostic)
        criteria = Criteria(iou_thresh, threshold_of(conf, names), points)
        if not (valid or "valid" in data_file.entries):
            warn("there is no line valid=, so this scores the training images", data_file.path)
        source = locate(os.fspath(valid)) if valid else None
        validation = load_validation_set(data_file, len(names), source=source)
        annotations = None if isinstance(coco, bool) or not coco else locate(os.fspath(coco))
        scorer = coco_scorer(annotations, validation.dataset.images, names, exif) if coco else None
        inputs = [*data_file.files, self._plan.path, self.weights, annotations]
        files = ReportFiles(report, out, validation.dataset, inputs, overwrite)
        score = evaluate_in_detail(
            predictor, validation, criteria, names, scorer, progress=progress_bar
        )
        files.write(score, self.weights or self._plan.path, progress_bar)
        return score

    @checked
    def export(
        self,
        path: StrPath,
        *,
        size: int | tuple[int, int] | None = None,
        nms: bool | float = False,
        conf: Conf = DEFAULT_THRESH,
        agnostic: bool | None = None,
        precision: str = "fp32",
        calibrate: StrPath | None = None,
        layout: str = "darknet",
        batch: int | None = None,
        opset: int = OPSET,
        tensorrt: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """`export`: write a .onnx, .xml (OpenVINO) or .param (ncnn) model with all the classes.

        `size` is one side of its input, or (width, height). `nms` puts NMS in the graph, and may be
        its overlap; `conf` and `agnostic` then hold there. `overwrite` is needed only to replace a
        model that another program wrote. `tensorrt` writes int8 by TensorRT's rules.
        """
        weights = self._own_weights("export")
        thresh = threshold_of(conf, self.names)
        plan = self._plan.with_keys([] if size is None else size_overrides(size))
        predictor = self._predictor(None if isinstance(nms, bool) else nms, agnostic=agnostic)
        thresholds = Thresholds(thresh, predictor.overlap(NMS_THRESH), predictor.agnostic)
        if not nms and (agnostic or thresh != DEFAULT_THRESH):
            warn("conf and agnostic hold only in a model with NMS; add nms=True", path)
        images = Path(calibrate) if calibrate else self._runtime.calibration
        in_graph = thresholds if nms else None
        settings = Export(precision, in_graph, images, overwrite, layout, batch, opset, tensorrt)
        export_model(plan, weights, self.names, Path(path), settings)
        return Path(path)

    def _load(self, trained: Trained, file: Path | None) -> None:
        # The arrays are kept for export, as their file may change.
        self._loaded = build_engine(self._plan, trained, self._runtime), trained
        self.weights = file.absolute() if file else None

    def _require_loaded(self) -> tuple[Engine, Trained]:
        if self._loaded is None:
            cause = "this detector has no weights; give some, or train it"
            raise DarknetError(cause, self._plan.path)
        return self._loaded

    def _own_weights(self, method: str) -> Weights:
        _, trained = self._require_loaded()
        if not isinstance(trained, Weights):
            cause = f"{method} needs the cfg and the weights, not an exported model"
            raise DarknetError(cause, trained.path)
        return trained

    def _temporary_file(self, weights: Weights, stack: ExitStack) -> Path:
        """Training starts from a file, so a `Network`'s weights get one until `stack` closes."""
        path = Path(stack.enter_context(TemporaryDirectory()), "network.weights")
        layers = zip(self._plan.layers, weights.layers.values(), strict=True)
        write_weights(path, layers, weights.seen, weights.version)
        return path

    def _threshold(self, conf: Conf | None) -> Threshold:
        if conf is None:
            return default_threshold(self._require_loaded()[1])
        return threshold_of(conf, self.names)

    def _predictor(
        self,
        nms: float | None = None,
        classes: ClassFilter | None = None,
        agnostic: bool | None = None,
    ) -> Predictor:
        """The predictor for one call, which may have settings of its own."""
        settings = self._settings | self._detection_settings(nms, classes, agnostic)
        return build_predictor(self._require_loaded()[0], **settings)

    def _predictor_for(
        self, data: DataFile, nms: float | None, classes: ClassFilter | None, agnostic: bool | None
    ) -> tuple[Predictor, list[str]]:
        """The predictor that numbers the classes as a dataset does, and the dataset's names."""
        predictor, model, names = self._predictor(nms, agnostic=agnostic), self._named, self.names
        if "names" in data.entries:
            names = data.names() if model else data.class_names(self._plan)
        if model and names != self.names and not model.accepts(names):
            predictor = in_dataset_order(predictor, model.names, names, data.path)
        if classes is not None:
            predictor = replace(predictor, classes=_class_numbers(classes, names))
        return predictor, names

    def _detection_settings(
        self, nms: float | None, classes: ClassFilter | None, agnostic: bool | None
    ) -> dict[str, Any]:
        """Those that are given, as `build_predictor` takes them."""
        settings: dict[str, Any] = {} if agnostic is None else {"agnostic": bool(agnostic)}
        if nms is not None:
            settings["nms"] = require_fraction("nms", nms)
        if classes is not None:
            settings["classes"] = _class_numbers(classes, self.names)
        return settings


def _class_numbers(classes: ClassFilter, names: list[str]) -> frozenset[int]:
    if not (numbers := class_ids(classes, names)):
        raise DarknetError("classes is empty, so nothing could be found")
    return numbers
