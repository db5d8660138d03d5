"""chart.png: the loss and the validation score over a run."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from darknet_py.cfg.net import Net
from darknet_py.cfg.plan import Plan
from darknet_py.errors import as_warning
from darknet_py.files.io import write_file
from darknet_py.files.outputs import PICTURE, Outputs
from darknet_py.media.figures import encode_png
from darknet_py.train.monitoring.history import History

_MOST_POINTS = 4000
_LOSS_COLOUR, _MAP_COLOUR = "tab:blue", "tab:red"


def save_chart(plan: Plan, history: History, metric: str, folder: Path) -> bytes:
    """Write the chart under both of Darknet's names, and return it as a PNG."""
    picture = encode_png(_figure(plan, history, metric))
    for name in ("chart.png", f"chart_{plan.name}.png"):
        with as_warning():
            write_file(Outputs().claim(folder / name, PICTURE), picture)
    return picture


def _top(net: Net, losses: NDArray[np.float64]) -> float:
    """The top of the loss axis: the cfg's own, unless that would leave the chart blank.

    Otherwise it fits the loss, but not the first tenth of it, which can be a hundred times higher.
    """
    if "max_chart_loss" in net.section.entries and losses.min() < net.max_chart_loss:
        return net.max_chart_loss
    later = losses[len(losses) // 10 :].max()
    return float(min(1.05 * losses.max(), 2 * later)) or 1


def _figure(plan: Plan, history: History, metric: str) -> Figure:
    net, iterations, losses = plan.net, np.array(history.iterations), np.array(history.losses)
    figure = Figure((9, 6), dpi=110)
    figure.subplots_adjust(left=0.08, right=0.92, bottom=0.09, top=0.93)
    axes = figure.subplots()
    shown = np.linspace(0, len(losses) - 1, min(len(losses), _MOST_POINTS)).astype(int)
    axes.plot(iterations[shown], losses[shown], color=_LOSS_COLOUR)
    axes.set(xlim=(0, net.max_batches), ylim=(0, _top(net, losses)), xlabel="iteration")
    axes.set_ylabel("average loss", color=_LOSS_COLOUR)
    axes.grid(alpha=0.3)

    title = f"{plan.name}: loss {losses[-1]:.3f} at iteration {iterations[-1]}"
    if history.scores:
        right, scores = axes.twinx(), [100 * score for score in history.scores.values()]
        right.plot(
            list(history.scores), scores, "o-", color=_MAP_COLOUR, markersize=4, clip_on=False
        )
        right.set_ylim(0, 100)
        right.set_ylabel(f"{metric} (%)", color=_MAP_COLOUR)
        title += f", {metric} {scores[-1]:.1f}% (best {max(scores):.1f}%)"
    axes.set_title(title, parse_math=False)
    return figure
