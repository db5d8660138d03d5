"""Turns a caller's open file or torch tensor into an image that can be read again, to draw on."""

import sys
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, Union

import numpy as np

from darknet_py.errors import DarknetError
from darknet_py.files.io import file_errors
from darknet_py.media.images import MAX_IMAGE_BYTES, ImageSource, Pixels

if TYPE_CHECKING:
    import torch

GivenImage = Union[ImageSource, IO[bytes], "torch.Tensor"]

_PIECE = 2**20  # bytes read at a time, as a stream may never end
_OVERSHOOT = 0.2  # bicubic resizing takes values this far past 0 and 1; normalising, much further


class _FileContent(bytes):
    """Its `filename` is that of a PIL image: messages give it, and no picture may replace it."""

    filename = ""


def rereadable(image: Any) -> ImageSource:
    """An open file as its bytes, and a tensor as a BGR array. Anything else is left as it is."""
    library = sys.modules.get("torch")  # it is slow to import, and whoever has a tensor has done so
    if library and isinstance(image, library.Tensor):
        return _bgr(image)
    if hasattr(image, "read"):
        return _content(image)
    return image


def _content(file: Any) -> bytes:
    name = getattr(file, "name", "")
    name = name if isinstance(name, str) else ""
    where = name or "the open file"
    if getattr(file, "closed", False):
        raise DarknetError("it has been closed, so it cannot be read", where)
    # As in Pillow: a buffer that was just written, or an upload that was checked, is at its end.
    with suppress(OSError, AttributeError):  # a pipe or a download cannot go back
        file.seek(0)
    with file_errors("read it", where):
        if not isinstance(file.read(0), bytes):
            raise DarknetError('it does not give bytes; open it with "rb"', where)
        data = bytearray()
        while len(data) <= MAX_IMAGE_BYTES and (piece := file.read(_PIECE)):
            data += piece
    content = _FileContent(data)
    content.filename = name
    return content


def _bgr(tensor: "torch.Tensor") -> Pixels:
    """From torch's usual form. With its channels last, a tensor's colours may be in any order."""
    is_float, shape = tensor.is_floating_point(), tuple(tensor.shape)
    has_channels_first = len(shape) == 3 and shape[0] in (1, 3, 4)
    if not (has_channels_first and (is_float or str(tensor.dtype) == "torch.uint8")):
        wanted = "(3, height, width) in RGB order, as uint8 or as floats from 0 to 1"
        raise DarknetError(f"an image tensor is {wanted}, not {tensor.dtype} {shape}")
    if tensor.is_meta or str(tensor.layout) != "torch.strided":
        raise DarknetError("an image tensor must be dense, and hold values")
    tensor = tensor.detach()[:3]
    if is_float:
        if not ((tensor >= -_OVERSHOOT) & (tensor <= 1 + _OVERSHOOT)).all():
            found = f"{tensor.min():.3g} to {tensor.max():.3g}"
            raise DarknetError(f"an image tensor's floats lie from 0 to 1, not from {found}")
        tensor = (tensor.float().clamp(0, 1) * 255).round().byte()
    return np.asarray(tensor.flip(0).permute(1, 2, 0).contiguous().cpu())
