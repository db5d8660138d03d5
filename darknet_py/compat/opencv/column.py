"""OpenCV gave indices and scores as a column until 4.5.4, so many scripts write `i[0]` for `i`."""

from collections.abc import Iterator
from typing import Any

import numpy as np


class _Item:
    """A number for which `i[0]` is `i`. Its methods, such as `item`, are those of NumPy's."""

    _numpy_type: Any

    def __getitem__(self, position: int) -> Any:
        return [self._numpy_type(self)][position]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[0], name)

    def __str__(self) -> str:
        return str(self[0])


class _Index(_Item, int):
    _numpy_type = np.int32


class _Score(_Item, float):
    _numpy_type = np.float32


class Column(np.ndarray[Any, np.dtype[Any]]):
    """A flat array of int32 or float32, whose items can be read as `i` or as `i[0]`."""

    @classmethod
    def of(cls, numbers: Any, dtype: type = np.int32) -> "Column":
        return np.array(numbers, dtype).view(cls)

    def __getitem__(self, key: Any) -> Any:
        if self.ndim == 1 and isinstance(key, tuple) and key[1:] == (0,):  # as in kept[:, 0]
            key = key[0]
        item: Any = super().__getitem__(key)
        return {np.int32: _Index, np.float32: _Score}.get(type(item), lambda x: x)(item)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        """Or `scores.max()` would be an array of no dimensions, as for any subclass."""
        return array.view(Column) if array.ndim else np.asarray(array)[()]

    def __str__(self) -> str:
        return str(np.asarray(self))
