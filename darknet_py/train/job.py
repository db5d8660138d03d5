"""What to train, and how."""

from dataclasses import dataclass, field
from pathlib import Path

from darknet_py.cfg.data_file import DataFile
from darknet_py.cfg.plan import Plan
from darknet_py.metrics.mean_ap import Criteria


@dataclass(frozen=True)
class Job:
    data: DataFile
    plan: Plan
    weights: Path | None = None  # a backbone, a trained network, or a checkpoint to resume
    clear: bool = False  # start at iteration 0 whatever the weights have seen
    validate: bool = False  # score the valid list now and then, and keep the best weights
    validation_epochs: int = 4
    criteria: Criteria = field(default_factory=Criteria)
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    workers: int | None = None
    show_images: bool = False
