"""chart.png: the loss and the validation score over a run."""

from array import array
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from darknet_py.cfg.plan import Plan
from darknet_py.errors import DarknetError, warn
from darknet_py.files import replacing
from darknet_py.plots.png import encode_png

_MOST_POINTS = 4000
_LOSS_COLOUR, _MAP_COLOUR = "tab:blue", "tab:red"


class Chart:
    def __init__(self, plan: Plan, first_iteration: int, metric: str) -> None:
        self._plan, self._metric = plan, metric
        self._first_iteration = first_iteration
        self._losses = array("f")
        self._scores: dict[int, float] = {}

    def add_loss(self, average_loss: float) -> None:
        self._losses.append(average_loss)

    def add_score(self, iteration: int, score: float) -> None:
        self._scores[iteration] = 100 * score

    def save(self) -> None:
        picture = encode_png(self._figure())
        try:
            for name in ("chart.png", f"chart_{self._plan.name}.png"):
                with replacing(Path(name)) as file:
                    file.write(picture)
        except DarknetError as error:  # a picture is no reason to lose a run
            warn(error.cause, error.where)

    def _figure(self) -> Figure:
        net, losses = self._plan.net, np.array(self._losses)
        figure = Figure((9, 6), dpi=110)
        figure.subplots_adjust(left=0.08, right=0.92, bottom=0.09, top=0.93)
        axes = figure.subplots()
        shown = np.linspace(0, len(losses) - 1, min(len(losses), _MOST_POINTS)).astype(int)
        axes.plot(shown + self._first_iteration, losses[shown], color=_LOSS_COLOUR)
        # Darknet's fixed axis would leave the chart blank until the loss came under its top.
        top = net.max_chart_loss if losses.min() < net.max_chart_loss else 1.05 * losses.max()
        axes.set(xlim=(0, net.max_batches), ylim=(0, top or 1), xlabel="iteration")
        axes.set_ylabel("average loss", color=_LOSS_COLOUR)
        axes.grid(alpha=0.3)

        last = self._first_iteration + len(losses) - 1
        title = f"{self._plan.name}: loss {losses[-1]:.3f} at iteration {last}"
        if self._scores:
            right = axes.twinx()
            iterations, scores = list(self._scores), list(self._scores.values())
            right.plot(iterations, scores, "o-", color=_MAP_COLOUR, markersize=4, clip_on=False)
            right.set_ylim(0, 100)
            right.set_ylabel(f"{self._metric} (%)", color=_MAP_COLOUR)
            title += f", {self._metric} {scores[-1]:.1f}% (best {max(scores):.1f}%)"
        axes.set_title(title, parse_math=False)
        return figure
