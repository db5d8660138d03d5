"""Reads what `torch.save` wrote, without torch and without running any of it."""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from darknet_py.errors import DarknetError
from darknet_py.files.io import file_errors
from darknet_py.weights.importers.pickles import Global, PickleReader, StandIn, plain_excerpt

MAX_FILE_BYTES = 4 * 2**30  # YOLOv5x6 with Adam's state has under 2 GB
MAX_PICKLE_BYTES = 8 * 2**20  # the part that describes the objects, without the tensors' values
# Real weights hardly compress and are not shared, so nothing needs to grow by more than this.
_MAX_EXPANSION = 20

_ZIP_START = b"PK\3\4"
# Before PyTorch 1.6, and later on request, a file starts with this number as a pickle.
_LEGACY_START = re.compile(rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.DOTALL)
_MISTAKEN_STARTS = {
    rb"\s*<": "a web page, not a checkpoint: the download failed, so fetch the file again",
    rb"version https://git": "a Git LFS pointer, not a checkpoint: run git lfs pull",
    rb"\0{4}[\1\2]\0{3}": "a Darknet weights file already; use it with its cfg",
    rb"\x08[\x01-\x7f]\x12": "an ONNX model; use the .pt file that it was exported from",
    rb"\x80[\2-\5]": "a plain pickle, not a checkpoint that torch.save wrote",
    rb"\Z": "an empty file; copy or download it again",
}
# No call is ever made. A file that asks for any but these, which only make data, is refused all
# the same: it was not written by training alone, and its owner should know.
_DATA_MAKERS = re.compile(
    r"""torch\.(_utils\._rebuild_\w+|_tensor\._rebuild_from_type\w*|Size|device|torch_version\.\w+)
    |numpy\.(dtype|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))
    |(builtins|__builtin__)\.(set|frozenset|slice|x?range|complex|bytes|bytearray|getattr)
    |(collections|datetime)\.\w+|pathlib\.(_local\.)?\w*Path|_codecs\.encode|[\w.]+Namespace""",
    re.VERBOSE | re.ASCII,
)
# The NumPy type of each storage's values. NumPy has no bfloat16, so that is read as its bits.
_STORAGE_TYPES = {
    "torch.DoubleStorage": "<f8", "torch.FloatStorage": "<f4", "torch.HalfStorage": "<f2",
    "torch.BFloat16Storage": "<u2", "torch.LongStorage": "<i8", "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2", "torch.CharStorage": "i1", "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}  # fmt: skip
_DAMAGE = (
    LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError, EOFError,
    BadZipFile, zlib.error,
)  # fmt: skip

_Parts = tuple[Any, Callable[[str], bytes]]  # the content, and what reads a storage by its key


def is_torch_file(start: bytes) -> bool:
    """Whether a file with these first bytes may have come from `torch.save`."""
    return start.startswith(_ZIP_START) or bool(_LEGACY_START.match(start))


def is_tensor(value: Any) -> bool:
    return isinstance(value, StandIn) and value.kind.startswith("torch._utils._rebuild_")


class TorchFile:
    """An open checkpoint. `content` is the saved object, with stand-ins for all but plain data."""

    def __init__(self, file: BinaryIO, size: int, path: Path) -> None:
        self.path = path
        self._reader = PickleReader()
        file.seek(0)
        read = _read_zip if file.read(len(_ZIP_START)) == _ZIP_START else _read_legacy
        self.content, read_storage = read(file, size, self._reader, path)
        self._read_storage = cache(read_storage)
        self._values_left = _MAX_EXPANSION * size // 4

    def require_only_data(self) -> None:
        """Raise if `torch.load` would call a function that does more than make data."""
        for name in dict.fromkeys(self._reader.calls):
            if not _DATA_MAKERS.fullmatch(name):
                raise DarknetError(
                    f"loading it would call {name}, which no YOLOv5 checkpoint does. Nothing was "
                    "run; do not open it with torch.load unless you trust its source",
                    self.path,
                )

    def array(self, tensor: Any) -> NDArray[np.float32]:
        """The values of a tensor's or a parameter's stand-in."""
        if is_tensor(tensor) and "_rebuild_parameter" in tensor.kind:
            tensor = tensor.arguments[0]
        if not (is_tensor(tensor) and "_rebuild_tensor" in tensor.kind):
            raise ValueError("a plain tensor is missing")
        storage, offset, shape, strides = tensor.arguments[:4]
        dtype, key = _storage_type_and_key(storage.fields)
        numbers = (offset, *shape, *strides)
        if len(shape) > 8 or not all(isinstance(x, int) and 0 <= x < 2**31 for x in numbers):
            raise ValueError("a tensor has an impossible shape")
        self._values_left -= prod(shape)
        if self._values_left < 0:
            raise ValueError("its tensors have far more values than the file holds")
        steps = [stride * dtype.itemsize for stride in strides]
        # NumPy refuses a view that reaches past the end of its buffer, unless that is empty.
        buffer = self._read_storage(key) or b"\0"
        view = np.ndarray(shape, dtype, buffer, offset * dtype.itemsize, steps)
        if dtype == "<u2":
            return (view.astype(np.uint32) << 16).view(np.float32)
        return view.astype(np.float32)


@contextmanager
def open_torch_file(path: Path) -> Iterator[TorchFile]:
    """Inside, a missing key or a value of the wrong type is reported as damage to the file."""
    with file_errors("read it", path), path.open("rb") as file:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise _over_limit("a checkpoint", MAX_FILE_BYTES, path)
        start = file.read(64)
        if not is_torch_file(start):
            kinds = (kind for begin, kind in _MISTAKEN_STARTS.items() if re.match(begin, start))
            raise DarknetError(f"this is {next(kinds, 'not a PyTorch checkpoint')}", path)
        try:
            yield TorchFile(file, size, path)
        except _DAMAGE as error:
            detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            cause = (
                f"this checkpoint is damaged ({plain_excerpt(detail)}); copy or download it again"
            )
            raise DarknetError(cause, path) from error


def _read_zip(file: BinaryIO, size: int, reader: PickleReader, path: Path) -> _Parts:
    """The archive has one folder, with the pickle data.pkl and each storage as data/KEY."""
    try:
        archive = ZipFile(file)
    except BadZipFile:  # the table of contents is at the end
        raise _cut_short(size, path) from None
    members = {member.filename: member for member in archive.infolist()}
    pickles = [name for name in members if re.fullmatch(r"[^/]+/data\.pkl", name)]
    if len(pickles) != 1:
        raise DarknetError("this is a zip archive, not a checkpoint; unpack it first", path)
    folder = pickles[0].removesuffix("data.pkl")
    if f"{folder}constants.pkl" in members:
        cause = "this is a TorchScript export; use the .pt file that it was exported from"
        raise DarknetError(cause, path)
    if members[pickles[0]].file_size > MAX_PICKLE_BYTES:
        raise _over_limit("a checkpoint's pickle", MAX_PICKLE_BYTES, path)
    if sum(x.file_size for x in members.values()) > min(MAX_FILE_BYTES, _MAX_EXPANSION * size):
        raise DarknetError("it unpacks to far more than a checkpoint of its size can hold", path)

    def read(name: str) -> bytes:
        member = members[name]
        if member.compress_type not in (0, 8):  # stored, or deflated by a tool that repacked it
            raise ValueError("it is packed by a method that PyTorch does not read")
        with archive.open(member) as stream:
            return stream.read(member.file_size)

    if f"{folder}byteorder" in members and read(f"{folder}byteorder") != b"little":
        raise DarknetError("it was saved on a big-endian machine, which is not supported", path)
    content = reader.read(io.BytesIO(read(pickles[0])))
    return content, lambda key: read(f"{folder}data/{key}")


def _read_legacy(file: BinaryIO, size: int, reader: PickleReader, path: Path) -> _Parts:
    """Three pickles about the format, the content, a list of keys, then each key's storage."""
    file.seek(0)
    start = io.BytesIO(file.read(MAX_PICKLE_BYTES))
    try:
        *_, content, keys = [reader.read(start) for _ in range(5)]
    except ValueError:
        if start.tell() == size:
            raise _cut_short(size, path) from None
        if start.tell() == MAX_PICKLE_BYTES:
            raise _over_limit("a checkpoint's pickle", MAX_PICKLE_BYTES, path) from None
        raise
    types = {key: dtype for dtype, key in map(_storage_type_and_key, reader.storages)}
    extents, position = {}, start.tell()
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a storage's key is not text")
        file.seek(position)
        length = int.from_bytes(file.read(8), "little") * types[key].itemsize
        extents[key] = position + 8, length
        if (position := position + 8 + length) > size:
            raise _cut_short(size, path)

    def read(key: str) -> bytes:
        file.seek(extents[key][0])
        return file.read(extents[key][1])

    return content, read


def _storage_type_and_key(fields: Any) -> tuple[np.dtype[Any], str]:
    _, kind, key = fields[:3]
    if not (isinstance(kind, Global) and kind.name in _STORAGE_TYPES and isinstance(key, str)):
        raise ValueError("a tensor has an unknown type")
    return np.dtype(_STORAGE_TYPES[kind.name]), key


def _cut_short(size: int, path: Path) -> DarknetError:
    cause = f"this checkpoint is cut short at {size:,} bytes; copy or download it again"
    return DarknetError(cause, path)


def _over_limit(what: str, limit: int, path: Path) -> DarknetError:
    return DarknetError(f"over the limit of {limit >> 20:,} MB for {what}", path)
