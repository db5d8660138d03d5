"""`cv2.dnn.Net` for a Darknet model."""

import time
from collections.abc import Sequence
from math import prod
from typing import Any, TypeGuard

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_py.boxes.geometry import Floats
from darknet_py.boxes.hierarchy import labelled_rows
from darknet_py.boxes.nms import suppressed_pairs
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.cfg import layers
from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS
from darknet_py.compat.model import LoadedNetwork, Run
from darknet_py.compat.opencv.column import Column
from darknet_py.compat.opencv.layers import BlobShape, OpenCvLayer, opencv_layers
from darknet_py.errors import DarknetError, excerpt, suggestion
from darknet_py.infer.runtime import Runtime

ON_CPU = Runtime("cpu")
_PRECISIONS_ON_CUDA = {cv2.dnn.DNN_TARGET_CUDA: "fp32", cv2.dnn.DNN_TARGET_CUDA_FP16: "fp16"}
_INPUT_TYPE = "__NetInputLayer__"  # in the list of types; the input layer's own `type` is empty
_REGION_NMS_THRESH, _REGION_THRESH = 0.4, 0.001


class Net:
    """For `cv2.dnn.Net`: runs a Darknet model, and describes it as OpenCV 4 did."""

    def __init__(self, model: LoadedNetwork) -> None:
        self.plan = model.plan
        self.heads_run_nms = True  # those that do in OpenCV: [region], and [yolo] if its cfg asks
        self._model = model
        self._layers = opencv_layers(model.plan, model.weights)
        self._ids = {layer.name: number for number, layer in enumerate(self._layers)}
        self._blob: Floats | None = None
        self._frame: Run | None = None  # a recurrent network's run on this blob
        self._seconds = 0.0

    def empty(self) -> bool:
        return False

    def setPreferableBackend(self, backendId: int) -> None:
        """Ignored: the target alone decides where the network runs."""

    def setPreferableTarget(self, targetId: int) -> None:
        """As in OpenCV, a target that this machine lacks means the CPU."""
        precision = _PRECISIONS_ON_CUDA.get(targetId)
        self._model.runtime = Runtime.preferring_gpu(0, precision) if precision else ON_CPU

    def enableWinograd(self, useWinograd: bool) -> None:
        """The engine chooses its own algorithms."""

    def enableFusion(self, fusion: bool) -> None:
        """The engine always fuses layers."""

    def getLayerNames(self) -> tuple[str, ...]:
        """Without the input layer, so the first has the id 1."""
        return tuple(layer.name for layer in self._layers[1:])

    def getLayerId(self, layer: str) -> int:
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str = -1, *, layerName: str | None = None) -> OpenCvLayer:
        return self._layers[self._id_of(layerName or layerId)]

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({layer.type or _INPUT_TYPE for layer in self._layers}))

    def getLayersCount(self, layerType: str) -> int:
        return sum((layer.type or _INPUT_TYPE) == layerType for layer in self._layers)

    def getParam(
        self, layer: int | str = -1, numParam: int = 0, *, layerName: str | None = None
    ) -> Floats:
        found = self.getLayer(layerName or layer)
        if not 0 <= numParam < len(found.blobs):
            raise DarknetError(
                f"{found.name} has {len(found.blobs)} arrays, and no array {numParam}"
            )
        return found.blobs[numParam].copy()

    def getFLOPS(self, *arguments: Any, **named: Any) -> int:
        """Takes `netInputShape` or `netInputShapes`, after a `layerId` to count only that layer."""
        return sum(layer.flops for layer in self._layers_for(*arguments, **named))

    def getMemoryConsumption(self, *arguments: Any, **named: Any) -> tuple[int, int]:
        """The bytes of the weights and of the outputs. Takes the arguments of `getFLOPS`."""
        chosen = self._layers_for(*arguments, **named)
        weights = sum(blob.nbytes for layer in chosen for blob in layer.blobs)
        return weights, np.float32().nbytes * sum(prod(layer.output) for layer in chosen)

    def getLayersShapes(self, *arguments: Any, **named: Any) -> tuple[Any, Any, Any]:
        """The ids, input shapes and output shapes of all layers, for a `netInputShape`."""

        def arrays(*shapes: BlobShape) -> tuple[NDArray[np.int32], ...]:
            return tuple(np.array(shape, np.int32) for shape in shapes)

        sized = self._layers_for(*arguments, **named)
        inputs, outputs = (arrays(*x.inputs) for x in sized), (arrays(x.output) for x in sized)
        return Column.of(range(len(sized))), tuple(inputs), tuple(outputs)

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        heads = [number for number, layer in enumerate(self._layers) if layer.type == "Region"]
        return Column.of(heads or [len(self._layers) - 1])

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self.getLayer(number).name for number in self.getUnconnectedOutLayers())

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last `forward` in OpenCV's ticks. Layers are not timed one by one."""
        return round(self._seconds * cv2.getTickFrequency()), np.zeros(len(self._layers) - 1)

    def setInput(self, blob: Any, name: str = "", scalefactor: float = 1.0, mean: Any = 0) -> None:
        blob, channels = np.asarray(blob), self.plan.net.channels
        if blob.ndim != 4 or blob.shape[1] != channels or not blob.size:
            cause = f"a blob is (images, {channels}, height, width), not {blob.shape}"
            raise DarknetError(f"{cause}; make it with blobFromImage")
        means = np.append(mean, np.zeros(channels))[:channels, None, None].astype(np.float32)
        is_plain = scalefactor == 1 and not means.any()
        self._blob = (blob if is_plain else (blob - means) * scalefactor).astype(np.float32)
        self._frame = None

    def forward(
        self,
        *arguments: Any,
        outputName: str | None = None,
        outBlobNames: Sequence[str] | None = None,
        outputBlobs: Any = None,
    ) -> Any:
        """One array for one name, or for none, which means the last layer.

        A list of names gives a tuple. So does OpenCV's form `forward(outputBlobs, outputName)`.
        """
        given = (*arguments, outputName, outBlobNames)
        if names := next((list(x) for x in given if _are_names(x)), None):
            return self._run(names)
        name = next((x for x in given if isinstance(x, str) and x), self._layers[-1].name)
        outputs = self._run([name])
        return outputs if outputBlobs is not None or len(arguments) == 2 else outputs[0]

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[Floats], ...]:
        return tuple((output,) for output in self._run(outBlobNames))

    def _run(self, names: Sequence[str]) -> tuple[Floats, ...]:
        if self._blob is None:
            raise DarknetError("call setInput before forward")
        started, wanted = time.perf_counter(), [self.getLayer(name) for name in names]
        run = self._frame or self._model.run(self._blob)
        if self.plan.recurrent_layers:  # whose state must move on only once for each setInput
            self._frame = run
        final = self._final_outputs(run)
        outputs = tuple(final[x] if x in final else self._inner(x, run) for x in wanted)
        self._seconds = time.perf_counter() - started
        return outputs

    def _id_of(self, layer: int | str) -> int:
        number = self.getLayerId(layer) if isinstance(layer, str) else int(layer)
        if not 0 <= number < len(self._layers):
            hint = suggestion(str(layer), self._ids)
            raise DarknetError(f"there is no layer {excerpt(str(layer))}{hint}", self.plan.path)
        return number

    def _layers_for(
        self,
        *arguments: Any,
        layerId: int | None = None,
        netInputShape: Any = None,
        netInputShapes: Any = None,
    ) -> list[OpenCvLayer]:
        """All layers, or only that of `layerId`, with the shapes that they have for this input."""
        given = layerId, *arguments, netInputShape, netInputShapes
        *ids, shape = (x for x in given if x is not None)
        if np.size(shape) != 4:
            raise DarknetError(f"an input's shape is (images, channels, height, width): {shape}")
        batch, _, height, width = np.ravel(shape).tolist()
        sized = opencv_layers(self.plan.at_size(width, height), self._model.weights, batch)
        return [sized[self._id_of(ids[0])]] if ids else sized

    def _final_outputs(self, run: Run) -> dict[OpenCvLayer, Floats]:
        """The output of each head, or of a classifier's last layer, from one run of the engine."""
        blob, outputs = run.inputs, run.outputs
        plan = self.plan.at_size(blob.shape[3], blob.shape[2])
        if not plan.heads:
            is_flat = any(isinstance(layer, layers.Connected) for layer in plan.layers)
            shape = (-1,) if is_flat else plan.shapes[-1]
            return {self._layers[-1]: outputs.reshape(len(blob), *shape)}
        parts = np.split(outputs, np.cumsum(plan.slot_counts)[:-1], axis=1)
        rows = map(self._scored, plan.heads, parts)
        return dict(zip((x for x in self._layers if x.type == "Region"), rows, strict=True))

    def _scored(self, head: layers.Head, rows: Floats) -> Floats:
        """A head's (images, boxes, 5 + classes) rows as OpenCV gives them.

        It multiplies the classes by the objectness and zeroes the faint ones. For a single image
        it drops the first axis.
        """
        thresh, nms_thresh = _REGION_THRESH, _REGION_NMS_THRESH
        if isinstance(head, layers.Yolo):
            thresh, nms_thresh = head.thresh, head.nms_threshold
        elif isinstance(head, layers.Region) and "thresh" in head.section.entries:
            # OpenCV reads [region]'s `thresh`, a training key, as a score threshold.
            thresh = head.thresh
        objectness = rows[..., OBJECTNESS]
        rows = np.stack([labelled_rows(head, image) for image in rows])
        rows[..., OBJECTNESS] = objectness  # no threshold is known here, so it stays in the score
        scores = rows[..., FIRST_CLASS:]
        scores *= rows[..., OBJECTNESS, None]
        scores *= scores > thresh
        if nms_thresh and self.heads_run_nms:
            for boxes, own in zip(rows[..., :4], scores, strict=True):
                own[suppressed_pairs(ScoredBoxes(boxes, own), nms_thresh)] = 0
        return rows[0] if len(rows) == 1 else rows

    def _inner(self, layer: OpenCvLayer, run: Run) -> Floats:
        """The output of a layer that is not one of the last."""
        if layer is self._layers[0]:
            return run.inputs.copy()
        if layer.type == "Permute":
            return self._model.layer_output(layer.cfg_index - 1, run).transpose(0, 2, 3, 1).copy()
        # OpenCV too gives a convolution's name the result after its batch norm and activation.
        return self._model.layer_output(layer.cfg_index, run)


def _are_names(given: Any) -> TypeGuard[Sequence[str]]:
    is_list = isinstance(given, list | tuple | np.ndarray)
    return is_list and len(given) > 0 and all(isinstance(name, str) for name in given)
