"""What to train, and how."""

from dataclasses import dataclass, field
from pathlib import Path

from darknet_py.cfg.data_file import DataFile
from darknet_py.cfg.plan import Plan
from darknet_py.metrics.mean_ap import Criteria

DEFAULT_CACHE_MB = 2000


@dataclass(frozen=True)
class Job:
    data: DataFile
    plan: Plan
    weights: Path | None = None  # a backbone, a trained network, or a checkpoint to resume
    clear: bool = False  # start at iteration 0 whatever the weights have seen
    validate: bool = False  # score the valid list now and then, and keep the best weights
    validation_epochs: int = 4
    criteria: Criteria = field(default_factory=Criteria)
    seed: int | None = None  # by default that of the run being resumed, or else 0
    device: str = "auto"  # or several, parted by commas
    precision: str = "auto"
    workers: int | None = None
    cache_mb: int = DEFAULT_CACHE_MB
    compile: bool = False
    show_images: bool = False
    tensorboard: bool = False
    folder: Path | None = None  # for all output, in place of the backup and working directories
