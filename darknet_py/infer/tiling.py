"""Detection in a large image: in overlapping tiles, and in the whole of it for large objects."""

from collections.abc import Callable

import numpy as np

from darknet_py.boxes.geometry import Floats, from_corners
from darknet_py.boxes.nms import suppress
from darknet_py.boxes.scored import ScoredBoxes
from darknet_py.boxes.seams import Finds, join_views
from darknet_py.boxes.tiles import tile_windows
from darknet_py.cfg.class_thresholds import Threshold, lowest
from darknet_py.cfg.layers.heads import FIRST_CLASS, OBJECTNESS
from darknet_py.infer.backends.engine import Engine
from darknet_py.media.images import Pixels, image_size

# A faint piece can complete an object. Tiles are always searched down to the score that `map` uses,
# so that a threshold gives the same boxes in every command.
_PIECE_THRESH = 0.005
# A view keeps one box for so many of the network's pixels, the best first. Only an untrained
# network finds more, and its boxes would fill the memory.
_PIXELS_PER_BOX = 128


def tiled_candidates(
    engine: Engine,
    candidates: Callable[[list[Pixels], Threshold], list[Floats]],
    image: Pixels,
    thresh: Threshold,
    nms_thresh: float,
    agnostic: bool = False,
) -> Floats:
    """The (N, 5 + classes) rows that may pass `thresh`, with boxes in fractions of `image`.

    `candidates` gives such rows for each of a batch of views, without tiling them.
    """
    plan, size = engine.plan, image_size(image)
    tiles = tile_windows(size, plan.net)
    if len(tiles) == 1:
        return candidates([image], thresh)[0]

    windows, head = np.vstack([tiles, [0, 0, *size]]), plan.heads[-1]
    # Where a score leaves the objectness out, only the engine can hold that to the threshold.
    faintest = min(lowest(thresh), _PIECE_THRESH) if head.score_includes_objectness else thresh
    most, found = plan.net.width * plan.net.height // _PIXELS_PER_BOX, []
    for start in range(0, len(windows), engine.batch_size):
        batch = windows[start : start + engine.batch_size]
        views = [image[top:bottom, left:right] for left, top, right, bottom in batch]
        for window, rows in zip(batch, candidates(views, faintest), strict=True):
            boxes = ScoredBoxes.from_rows(rows, lowest(faintest))
            # Soft-NMS runs once, over the joined boxes. Twice would lower a score twice.
            if not head.soft_sigma:
                boxes = suppress(boxes, nms_thresh, head.nms_exponent, agnostic)
            found.append(Finds.in_window(boxes, window, most))

    joined = join_views(found, windows, agnostic)
    corners, classes, scores = joined.where(joined.scores > lowest(thresh))
    rows = np.zeros((len(scores), boxes.scores.shape[1] + FIRST_CLASS), np.float32)
    rows[:, :OBJECTNESS], rows[:, OBJECTNESS] = from_corners(corners) / (size * 2), scores
    rows[np.arange(len(rows)), FIRST_CLASS + classes] = 1
    return rows
