"""Pruning inside a user's program, with its progress on stderr."""

from contextlib import closing

from darknet_py.pruning.inputs import Inputs
from darknet_py.pruning.stages import Goal, prune
from darknet_py.pruning.table import Pruned
from darknet_py.train.config import TrainConfig
from darknet_py.train.distributed.launch import train
from darknet_py.train.monitoring.functions import FunctionCallback
from darknet_py.train.monitoring.progress import ProgressView
from darknet_py.train.trainer import TrainResult


def prune_in_program(
    inputs: Inputs, name: str, goal: Goal, overwrite: bool, progress: bool
) -> Pruned:
    """Ctrl-C saves the stage and raises KeyboardInterrupt. The same call then resumes."""

    def train_stage(config: TrainConfig, title: str) -> TrainResult:
        with closing(ProgressView(on_stderr=True, transient=True)) as view:
            callback = FunctionCallback(None, None, view if progress else None)
            callback.on_note(f"Training {title}")
            result = train(config, callback, callback.stopping_on_ctrl_c)
        if callback.is_interrupted:
            raise KeyboardInterrupt
        return result

    notes = FunctionCallback(None, None, ProgressView(on_stderr=True) if progress else None)
    return prune(inputs, name, goal, train_stage, notes.on_note, overwrite)
