"""What a run needs besides its weights to go on exactly: NAME_last.state.

It is a NumPy .npz archive, read without pickle. Its `facts` are JSON, and hold the format's
version and the SHA-256 of the weights file that it belongs to.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import LATER_VERSION, atomic_write, file_errors, rename_durably
from darknet_py.train.fast.paths import FastPaths

_VERSION = 3
# For a damaged file, zipfile, zlib and NumPy's header parser raise a dozen unrelated exceptions.
_DAMAGE = Exception

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class RunState:
    """A run's position, choices and optimiser, as they were when its weights were saved."""

    iteration: int
    max_batches: int
    seed: int
    cfg_subdivisions: int
    subdivisions: int  # more than the cfg's if memory ran out
    compute: str  # the device and the precision that the fast paths were chosen for
    fast_paths: FastPaths
    arrays: Arrays  # of the optimiser, the moving average and the history


def save_with_state(weights: Sequence[bytes], state: RunState, path: Path) -> None:
    """Write the pieces of a weights file to `path`, and the state beside it.

    Two files cannot be replaced at once. So the state first goes to `.next-state`, then the weights
    are replaced, and then the state is renamed. A kill at any point leaves a pair that matches.
    """
    final, following = _paths(path)
    if following.exists() and path.exists() and _belongs(following, path):
        with file_errors("write it", final):
            rename_durably(following, final)  # the last save was cut short just before this
    facts = {name: value for name, value in vars(state).items() if name != "arrays"}
    digest = hashlib.sha256()
    for piece in weights:
        digest.update(piece)
    facts |= {"version": _VERSION, "weights_sha256": digest.hexdigest()}
    facts["fast_paths"] = vars(state.fast_paths)
    arrays: dict[str, Any] = {"facts": json.dumps(facts), **state.arrays}
    with atomic_write(following) as file:
        np.savez(file, **arrays)
    try:
        with atomic_write(path) as file:
            file.writelines(weights)
    except DarknetError:
        following.unlink()
        raise
    with file_errors("write it", final):
        rename_durably(following, final)


def read_state(weights: Path) -> RunState | None:
    """The state that was saved with this very weights file, if there is one."""
    present = [path for path in _paths(weights) if path.exists()]
    for path in present:
        if _belongs(path, weights):
            with suppress(_DAMAGE), np.load(path) as archive:
                return _parsed(dict(archive))
    if present:
        warn(f"it is damaged or not that of {weights}, so momentum starts afresh", present[0])
    return None


def _parsed(arrays: Arrays) -> RunState:
    """Raises unless everything that a run will read is there."""
    facts = json.loads(arrays.pop("facts").item())
    if facts["version"] == 1:  # it has no fast paths. A CPU run in fp32 resumes without any
        facts |= {"compute": "cpu in fp32", "fast_paths": {}}
    if facts["version"] == 2:  # it names two fast paths that a CPU no longer has
        kept = ("pass_pixels", "fused_norm")
        facts["fast_paths"] = {name: facts["fast_paths"][name] for name in kept}
    numbers = [
        facts[x] for x in ("iteration", "max_batches", "seed", "cfg_subdivisions", "subdivisions")
    ]
    paths = FastPaths(**facts["fast_paths"])
    is_whole = (
        all(isinstance(x, int) and x >= 0 for x in (*numbers, *vars(paths).values()))
        and facts["subdivisions"] > 0
        and all(x.dtype.kind in "fi" for x in arrays.values())
        and arrays["history/iterations"].dtype.kind == "i"
        and arrays["history/iterations"].shape == arrays["history/losses"].shape
        and arrays["history/losses"].ndim == 1
        and arrays["history/scores"].shape[1:] == (2,)
    )
    if not is_whole:
        raise ValueError
    return RunState(*numbers, facts["compute"], paths, arrays)  # type: ignore[call-arg]


def _paths(weights: Path) -> tuple[Path, Path]:
    return weights.with_suffix(".state"), weights.with_suffix(".next-state")


def _belongs(path: Path, weights: Path) -> bool:
    try:
        with np.load(path) as archive:
            facts = json.loads(archive["facts"].item())
        if facts["weights_sha256"] != hashlib.sha256(weights.read_bytes()).hexdigest():
            return False
        is_later = facts["version"] > _VERSION
    except _DAMAGE:
        return False
    if is_later:
        raise DarknetError(LATER_VERSION, path)
    return True
