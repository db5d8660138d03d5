"""Callbacks that record every iteration: a CSV file, and TensorBoard's events."""

import os
from importlib.util import find_spec
from pathlib import Path

from darknet_py.errors import DarknetError, as_warning
from darknet_py.files.io import file_errors
from darknet_py.train.monitoring.events import Callback, Evaluation, Iteration

_COLUMNS = b"iteration,loss,average_loss,rate,width,height,images,seconds,"


class CsvLog(Callback):
    """Appends a row to NAME_log.csv for each iteration."""

    def __init__(self, path: Path, done: int, is_detector: bool) -> None:
        """A resumed run drops the rows after iteration `done`, which it is about to repeat."""
        self._path = path
        with as_warning(), file_errors("write it", path), path.open("a+b") as file:
            file.seek(0)
            length = 0
            for line in file:
                first = line.partition(b",")[0]
                if not line.endswith(b"\n") or (first.isdigit() and int(first) > done):
                    break
                length += len(line)
            file.truncate(length)
            if not length:
                file.write(_COLUMNS + (b"map\n" if is_detector else b"accuracy\n"))

    def on_iteration(self, iteration: Iteration) -> None:
        figures = iteration.loss, iteration.average_loss, iteration.rate, *iteration.size
        row = [iteration.number, *(f"{x:.7g}" for x in figures), iteration.images]
        with as_warning(), file_errors("write it", self._path), self._path.open("ab") as file:
            file.write(f"{','.join(map(str, row))},{iteration.seconds:.4f},\n".encode())

    def on_evaluation(self, evaluation: Evaluation) -> None:
        """Fills the last row's last cell."""
        with as_warning(), file_errors("write it", self._path), self._path.open("r+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2))
            if file.read() == b",\n":
                file.seek(-1, os.SEEK_END)
                file.write(f"{evaluation.value:f}\n".encode())


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise DarknetError("-tensorboard needs that package; run: pip install tensorboard")


class TensorBoardLog(Callback):
    """Writes the loss, the rate and the scores as TensorBoard's events."""

    def __init__(self, folder: Path, done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=done + 1, flush_secs=30)

    def on_iteration(self, iteration: Iteration) -> None:
        for name in ("loss", "average_loss", "rate", "seconds"):
            self._writer.add_scalar(f"train/{name}", getattr(iteration, name), iteration.number)

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self._writer.add_scalar(
            f"valid/{evaluation.metric}", evaluation.value, evaluation.iteration
        )

    def close(self) -> None:
        self._writer.close()
