"""What a detector finds in one image."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet_py.boxes.geometry import Floats, Ints, to_corners
from darknet_py.boxes.scored import ScoredBoxes, for_classes
from darknet_py.cfg.class_filter import ClassFilter, class_ids
from darknet_py.cfg.class_thresholds import Conf, threshold_of
from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath
from darknet_py.files.outputs import PICTURE, Outputs
from darknet_py.media.drawing import draw_detections
from darknet_py.media.images import (
    ImageSource,
    Pixels,
    as_pixels,
    encode_jpeg,
    read_image,
    write_image,
)
from darknet_py.tracking.counting import Counts
from darknet_py.tracking.overlay import draw_counts

_COLUMNS = ("xyxy", "confidence", "class_id", "class_name", "track_id")
_ROWS_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image: one row per box and class, the most confident first."""

    xyxy: Floats  # (N, 4) left, top, right, bottom in pixels of the source image, clipped to it
    confidence: Floats  # (N,), as are the next two
    class_id: Ints
    class_name: NDArray[np.str_]
    source: ImageSource | None = None  # a file is read again to draw
    names: Sequence[str] = ()  # of all the detector's classes
    track_id: Ints | None = None  # (N,); the rows of one object share a number
    data: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # extra (N, ...) columns
    frame_number: int | None = None  # in a stream, from 1
    time: float | None = None  # in a stream, the seconds since its first frame
    counts: Counts | None = None  # in a tracked stream

    @classmethod
    def from_scored(
        cls,
        found: ScoredBoxes,
        width: int,
        height: int,
        names: Sequence[str],
        source: ImageSource | None = None,
        track_ids: Ints | None = None,
    ) -> "Detections":
        """From Darknet's form of a result, for an image of `width` by `height` pixels.

        `track_ids` has a number for each of its boxes.
        """
        rows, classes, scores = found.ranked()
        pixels = np.array([width, height, width, height], np.float32)
        xyxy = to_corners(found.boxes[rows]).clip(0, 1) * pixels
        track_id = None if track_ids is None else track_ids[rows]
        return cls(xyxy, scores, classes, np.array(names)[classes], source, names, track_id)

    @classmethod
    def merge(cls, parts: Iterable["Detections"]) -> "Detections":
        """The rows of several results in one, the most confident first. None is suppressed.

        The classes of different detectors are joined by name and numbered anew. For results of
        different frames, `frame_number` and `time` become columns.
        """
        tables, frames, name_lists = [], [], []
        source, counts = None, None
        # Of each part only its rows are kept, so that a whole video's pictures need not fit.
        for index, part in enumerate(parts if isinstance(parts, Iterable) else [parts]):
            if not isinstance(part, Detections):
                raise DarknetError(f"merge takes Detections, not a {type(part).__name__}")
            source = part.source if not index or _is_same_image(source, part.source) else None
            counts = part.counts if not index or part.counts is counts else None
            tables.append(part._columns())
            frames.append({"frame_number": part.frame_number, "time": part.time})
            name_lists.append(part.names)
        if not tables:
            raise DarknetError("merge needs at least one result")
        frame: dict[str, Any] = frames[0]
        if any(other != frame for other in frames):
            for table, own in zip(tables, frames, strict=True):
                rows = len(table["xyxy"])
                table |= {key: np.full(rows, x) for key, x in own.items() if x is not None}
            frame = {}
        data, names = _concatenated(tables), name_lists[0]
        if any(list(other) != list(names) for other in name_lists):
            found_names = data["class_name"].tolist()
            names = list(dict.fromkeys(chain(*name_lists, found_names)))
            numbers = {name: number for number, name in enumerate(names)}
            data["class_id"] = np.array([numbers[name] for name in found_names], np.intp)
        own_columns: dict[str, Any] = {name: data.pop(name) for name in _COLUMNS if name in data}
        merged = cls(**own_columns, source=source, names=names, data=data, counts=counts, **frame)
        return merged[np.argsort(-merged.confidence, kind="stable")]

    def __repr__(self) -> str:
        """How many there are of each class, and the first rows."""
        found = Counter(self.class_name.tolist()).most_common()
        frame = "" if self.frame_number is None else f" in frame {self.frame_number}"
        lines = [f"Detections{frame}: {', '.join(f'{x} {n}' for x, n in found) or 'none'}"]
        width = max(map(len, self.class_name[:_ROWS_SHOWN]), default=0)
        for row in range(min(len(self), _ROWS_SHOWN)):
            box = ", ".join(f"{value:.0f}" for value in self.xyxy[row])
            track = "" if self.track_id is None else f"  track_id={self.track_id[row]}"
            name, confidence = self.class_name[row], self.confidence[row]
            lines.append(f"  {name:{width}}  {confidence:.2f}  xyxy=({box}){track}")
        if len(self) > _ROWS_SHOWN:
            lines.append(f"  and {len(self) - _ROWS_SHOWN} more")
        if self.data:
            lines.append(f"  data: {', '.join(self.data)}")
        return "\n".join(lines)

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> "Detections":
        """Rows by number, slice, list or mask."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        data: dict[str, Any] = {name: column[rows] for name, column in self._columns().items()}
        own_columns: dict[str, Any] = {name: data.pop(name) for name in _COLUMNS if name in data}
        return replace(self, **own_columns, data=data)

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def with_columns(self, /, **columns: ArrayLike) -> "Detections":
        """A copy with these in `data`. Each has a value, or an array of values, for every row."""
        data = dict(self.data)
        for name, values in columns.items():
            if name in _COLUMNS:
                raise DarknetError(f"{name} is a column of every result; choose another name")
            # `merge` makes columns of these two, which would replace the caller's.
            if name in ("frame_number", "time") and getattr(self, name) is not None:
                raise DarknetError(f"this result already has its {name}; choose another name")
            try:
                data[name] = np.array(values)
            except ValueError:
                raise DarknetError(f"the rows of the column {name} differ in shape") from None
            if data[name].shape[:1] != (len(self),):
                cause = f"the column {name} needs a value for each of the {len(self)} rows"
                raise DarknetError(f"{cause}, but has the shape {data[name].shape}")
        return replace(self, data=data)

    def filter(self, classes: ClassFilter | None = None, conf: Conf = 0) -> "Detections":
        """The rows of these classes, by name or number, that score at least `conf`.

        A class that the detector does not have is an error. One that it has not found is none.
        """
        kept = self.confidence >= for_classes(threshold_of(conf, self.names, 0), self.class_id)
        if classes is not None and self.names:
            kept &= np.isin(self.class_id, [*class_ids(classes, self.names)])
        elif classes is not None:  # without `names`, any class may be asked for
            is_one = isinstance(classes, str) or not isinstance(classes, Iterable)
            wanted = {classes} if is_one else set(cast(Any, classes))
            pairs = zip(self.class_id.tolist(), self.class_name.tolist(), strict=True)
            kept &= np.array([not wanted.isdisjoint(pair) for pair in pairs], bool)
        return self[kept]

    def crops(self) -> list[Pixels]:
        """Each box's pixels, as a (height, width, 3) array in BGR order."""
        image = self._rgb()[..., ::-1]
        lows = np.floor(self.xyxy[:, :2]).clip(0, np.subtract(image.shape[1::-1], 1))
        corners = np.hstack([lows, np.maximum(np.ceil(self.xyxy[:, 2:]), lows + 1)]).astype(int)
        return [image[top:bottom, left:right].copy() for left, top, right, bottom in corners]

    def draw(self, captions: bool = True) -> Pixels:
        """A copy of the image with the boxes on it, and any lines and counts, in BGR order."""
        return as_pixels(cv2.cvtColor(annotate(self._rgb(), self, captions), cv2.COLOR_RGB2BGR))

    def save(self, path: StrPath, captions: bool = True) -> None:
        """Write the picture of `draw`, in the format that the name's ending says.

        It may replace another picture, but not the source image or a file of another kind.
        """
        if not isinstance(path, str | os.PathLike):
            raise DarknetError(f"save takes a path, not {path!r}; draw returns the picture")
        is_file = isinstance(self.source, str | os.PathLike)
        source = self.source if is_file else getattr(self.source, "filename", None)
        Outputs([cast(StrPath | None, source)]).claim(path, PICTURE)
        write_image(Path(path), annotate(self._rgb(), self, captions))

    def to_json(self) -> str:
        """A JSON array with an object for each row."""
        columns = {name: _json_values(column) for name, column in self._columns().items()}
        rows = zip(*columns.values(), strict=True)
        return json.dumps([dict(zip(columns, row, strict=True)) for row in rows], default=str)

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with the class names and extra columns in its `data`."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            if error.name != "supervision":
                raise
            raise DarknetError("this needs supervision; run: pip install supervision") from None
        data: dict[str, Any] = {name: column.copy() for name, column in self._columns().items()}
        own_columns: dict[str, Any] = {
            name: data.pop(name) for name in ("xyxy", "confidence", "class_id")
        }
        tracker_id = data.pop("track_id", None)
        return supervision.Detections(**own_columns, tracker_id=tracker_id, data=data)

    def _repr_jpeg_(self) -> bytes | None:
        """The picture that a notebook shows for this object."""
        return None if self.source is None else encode_jpeg(annotate(self._rgb(), self))

    def _columns(self) -> dict[str, NDArray[Any]]:
        """Everything that has a value for each row, by name."""
        own = {name: getattr(self, name) for name in _COLUMNS if getattr(self, name) is not None}
        return {**own, **self.data}

    def _rgb(self) -> Pixels:
        if self.source is None:
            raise DarknetError("these detections have no source image")
        return read_image(self.source)


def annotate(image: Pixels, found: Detections, captions: bool = True) -> Pixels:
    """An RGB copy of `image` with the boxes on it, and a tracked stream's lines and counts."""
    if found.counts:  # first, so that no line strikes through a caption
        image = draw_counts(image, found.counts, captions)
    return draw_detections(image, found, captions=captions)


def shown(found: ScoredBoxes, names: Sequence[str]) -> ScoredBoxes:
    """Without the classes whose names start with dont_show, which is how Darknet hides a class."""
    scores = found.scores * np.array([not name.startswith("dont_show") for name in names])
    return ScoredBoxes(found.boxes[scores.any(axis=1)], scores[scores.any(axis=1)])


def _is_same_image(first: ImageSource | None, second: ImageSource | None) -> bool:
    if isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike):
        return Path(first) == Path(second)
    return first is second


def _concatenated(tables: list[dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    """Joins tables of the same columns. One without rows may have any."""
    tables = [table for table in tables if len(table["xyxy"])] or tables[:1]
    joined = {}
    for name in dict.fromkeys(chain(*tables)):
        if not all(name in table for table in tables):
            raise DarknetError(f"cannot merge: only some of the results have the column {name}")
        columns = [table[name] for table in tables]
        # NumPy would turn numbers into text to join them with text.
        if len({(column.shape[1:], column.dtype.kind in "SU") for column in columns}) > 1:
            raise DarknetError(f"cannot merge: the column {name} differs in shape or type")
        joined[name] = np.concatenate(columns)
    return joined


def _json_values(column: NDArray[Any]) -> list[Any]:
    """JSON has no NaN or infinity, so they become null."""
    if column.dtype.kind == "f":
        return np.where(np.isfinite(column), column.astype(object), np.array(None)).tolist()
    return column.tolist()
