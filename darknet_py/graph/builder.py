"""Builds an ONNX graph from expressions on symbolic values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from darknet_py.errors import DarknetError
from darknet_py.graph.schema import ATTRIBUTE_TYPES, TENSOR_TYPES, model_class

OPSET = 17  # the version of ONNX's operators that nodes are written for
# For each opset that can be written, the oldest version of the file format that may hold it.
IR_VERSIONS = {11: 6, 12: 7, 13: 7, 14: 7, 15: 8, 16: 8, 17: 8, 18: 8, 19: 9, 20: 9, 21: 10}
MOST_BYTES = 2**31  # of a protobuf message
_MOST_WEIGHT_BYTES = MOST_BYTES - 2**20

Dimensions = Sequence[int | str | None]  # a name, or None, stands for any length


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Numbers and arrays that meet it become constants of its type."""

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    def op(
        self, kind: str, *others: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Value":
        """Adds the ONNX operator `kind`, with this value and `others` as its inputs.

        A tuple among `others` is a shape or a list of axes, so it becomes an int64 constant.
        """
        inputs = [self, *map(self._operand, others)]
        return self.graph.node(kind, inputs, dtype or self.dtype, **attributes)[0]

    def cast(self, dtype: DTypeLike) -> "Value":
        number = TENSOR_TYPES[np.dtype(dtype).name]
        return self if self.dtype == dtype else self.op("Cast", dtype=dtype, to=number)

    def reshape(self, *shape: int) -> "Value":
        """As in ONNX, a 0 keeps that axis's length, which is how the batch size stays free."""
        return self.op("Reshape", shape)

    def transpose(self, *order: int) -> "Value":
        return self.op("Transpose", perm=order)

    def sum(self, axis: int) -> "Value":
        if self.graph.opset < 13:  # where the axes became an input
            return self.op("ReduceSum", axes=(axis,))
        return self.op("ReduceSum", (axis,))

    def max(self, axis: int, keep: bool = True) -> "Value":
        return self.op("ReduceMax", axes=(axis,), keepdims=int(keep))

    def clip(self, low: float, high: float | None = None) -> "Value":
        return self.op("Clip", low, *([] if high is None else [high]))

    def padded(self, margins: Mapping[int, tuple[int, int]], value: float = 0) -> "Value":
        """Pads a (B, C, H, W) tensor. `margins` maps an axis to the padding before and after."""
        pads = tuple(margins.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(4))
        return self.op("Pad", pads, value) if any(pads) else self

    def concat(self, *others: "Value", axis: int) -> "Value":
        return self.op("Concat", *others, axis=axis) if others else self

    def __getitem__(self, index: tuple[Any, ...]) -> "Value":
        """Slices only, after an optional leading ellipsis."""
        first = 1 - len(index) if index[0] is ... else 0
        bounds = [
            (part.start or 0, 2**31 - 1 if part.stop is None else part.stop, axis, part.step or 1)
            for axis, part in enumerate((p for p in index if p is not ...), first)
            if part != slice(None)
        ]
        return self.op("Slice", *zip(*bounds, strict=True))

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self._operand(other) - self

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __gt__(self, other: Any) -> "Value":
        return self.op("Greater", other, dtype=bool)

    def __ge__(self, other: Any) -> "Value":
        return self.op("GreaterOrEqual", other, dtype=bool)

    def _operand(self, other: Any) -> "Value":
        if isinstance(other, Value):
            return other.cast(self.dtype) if other.dtype == bool else other
        return self.graph.constant(other, np.int64 if isinstance(other, tuple) else self.dtype)


class Graph:
    """An ONNX model that is being built, or the body of one of its loops."""

    def __init__(self, prefix: str = "", opset: int = OPSET) -> None:
        """The `prefix` keeps the names in a loop's body apart from those outside it."""
        self.opset = opset
        self._model = model_class()(ir_version=IR_VERSIONS[opset], producer_name="darknet-py")
        self._model.opset_import.add(version=opset)
        self.message = self._model.graph
        self.message.name = prefix or "darknet"
        self.scope = prefix  # the prefix of new nodes' names, such as the current layer
        self._numbers = count()
        self._bytes = 0

    def input(self, name: str, dtype: DTypeLike, shape: Dimensions) -> Value:
        _describe(self.message.input.add(name=name), dtype, shape)
        return Value(self, name, np.dtype(dtype))

    def output(self, name: str, value: Value, shape: Dimensions) -> None:
        self.message.node.add(op_type="Identity", input=[value.name], output=[name], name=name)
        _describe(self.message.output.add(name=name), value.dtype, shape)

    def constant(self, values: Any, dtype: DTypeLike) -> Value:
        array = np.asarray(values, dtype)
        self._bytes += array.nbytes
        if self._bytes > _MOST_WEIGHT_BYTES:
            raise DarknetError("an ONNX graph holds at most 2 GB of weights; use the torch backend")
        name, number = self._new_name("constant"), TENSOR_TYPES[array.dtype.name]
        tensor = self.message.initializer.add(name=name, data_type=number, dims=array.shape)
        tensor.raw_data = array.tobytes()
        return Value(self, name, array.dtype)

    def node(
        self, kind: str, inputs: Sequence[Value | None], *dtypes: DTypeLike, **attributes: Any
    ) -> list[Value]:
        """Adds an operator with one output for each of `dtypes`. None omits an optional input."""
        names = [self._new_name(kind) for _ in dtypes]
        sources = [value.name if value else "" for value in inputs]
        node = self.message.node.add(op_type=kind, name=names[0], input=sources, output=names)
        for name, value in attributes.items():
            field, content = _attribute_field(value)
            node.attribute.add(name=name, type=ATTRIBUTE_TYPES[field], **{field: content})
        return [Value(self, name, np.dtype(d)) for name, d in zip(names, dtypes, strict=True)]

    def serialised(self, metadata: Mapping[str, str] | None = None) -> bytes:
        for key, value in (metadata or {}).items():
            self._model.metadata_props.add(key=key, value=value)
        return self._model.SerializeToString()

    def _new_name(self, kind: str) -> str:
        return f"{self.scope}/{kind}_{next(self._numbers)}"


def _describe(info: Any, dtype: DTypeLike, shape: Dimensions) -> None:
    tensor = info.type.tensor_type
    tensor.elem_type = TENSOR_TYPES[np.dtype(dtype).name]
    tensor.shape.SetInParent()
    for length in shape:
        tensor.shape.dim.add(**{"dim_param" if isinstance(length, str) else "dim_value": length})


def _attribute_field(value: Any) -> tuple[str, Any]:
    """The field of an ONNX attribute that holds such a value, and what to put there."""
    if isinstance(value, Graph):
        return "g", value.message
    if isinstance(value, str):
        return "s", value.encode()
    if isinstance(value, float):
        return "f", value
    return "i" if isinstance(value, int) else "ints", value
