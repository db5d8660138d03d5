"""Writes checkpoints: the weights under Darknet's names, and the state beside `_last`."""

from pathlib import Path
from typing import NamedTuple

from darknet_py.cfg.plan import Plan
from darknet_py.errors import Diverged, warn
from darknet_py.files.io import atomic_write, make_folder
from darknet_py.train.checkpoint.folder import BackupFolder
from darknet_py.train.checkpoint.state import RunState, save_with_state
from darknet_py.weights.format import Weights, encode_weights

_LARGEST_WEIGHT = 1e6


class RunWeights(NamedTuple):
    """A run's weights after one iteration, as they are scored and saved."""

    live: Weights
    average: Weights | None  # once `ema_alpha`'s moving average has started
    result: Weights  # whichever of the two the run would end with


class Snapshot(NamedTuple):
    """A run as it was after one iteration, copied into the host's memory."""

    weights: RunWeights
    state: RunState


class CheckpointSaver:
    """Writes snapshots into the backup folder. A file replaces the old one only when whole."""

    def __init__(self, folder: BackupFolder, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self.last_saved: int | None = None  # the iteration of the `_last` that this run wrote
        self._has_saved = False

    def save(self, tag: str | int, snapshot: Snapshot) -> None:
        """`tag` is "last", "final" or an iteration's number."""
        (weights, average, result), state = snapshot
        if tag == "last":
            path = self._path_for(tag, weights)
            save_with_state(self._recorded(weights), state, path)
            self.last_saved = state.iteration
            if average:
                self.save_weights("ema", average)
        else:
            self.save_weights(tag, result if tag == "final" else weights)

    def save_weights(self, tag: str | int, weights: Weights) -> None:
        path, pieces = self._path_for(tag, weights), self._recorded(weights)
        with atomic_write(path) as file:
            file.writelines(pieces)

    def _recorded(self, weights: Weights) -> list[bytes]:
        """The pieces of the file, which from now on the run's record knows."""
        layers = ((x, weights.layers[x.index]) for x in self._plan.layers if x.arrays)
        pieces = list(encode_weights(layers, weights.seen, weights.version))
        self._folder.record.add(pieces)
        if not self._has_saved:
            self._folder.record.write_copies()
            self._has_saved = True
        return pieces

    def _path_for(self, tag: str | int, weights: Weights) -> Path:
        path, place = self._folder.path(tag), self._plan.net.place_of("learning_rate")
        # Weights explode a few iterations before the loss does, and must not replace good ones.
        if _has_exploded(weights):
            cause = "the weights have exploded; lower learning_rate"
            if tag == "last" and path.exists():
                raise Diverged(f"{cause}, and resume from {path}, which is from before", place)
            warn(cause, place)
        make_folder(path.parent)  # someone may have moved it
        return path


def _has_exploded(weights: Weights) -> bool:
    return any(
        max(array.max(), -array.min()) > _LARGEST_WEIGHT
        for arrays in weights.layers.values()
        for name, array in arrays.items()
        if name not in ("mean", "variance")
    )
