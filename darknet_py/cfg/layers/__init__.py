"""A frozen dataclass for each kind of section."""

from darknet_py.cfg.layers.heads import GaussianYolo, Head, Region, Yolo
from darknet_py.cfg.layers.joins import Product, Route, Sam, ScaleChannels, Shortcut
from darknet_py.cfg.layers.pointwise import Activate, Cost, Dropout, Empty, Normalization, Softmax
from darknet_py.cfg.layers.resampling import (
    Avgpool,
    Crop,
    LocalAvgpool,
    Maxpool,
    Pool,
    Reorg,
    Reorg3d,
    Strided,
    Upsample,
)
from darknet_py.cfg.layers.weighted import Batchnorm, Connected, Convolutional, Implicit, Local

__all__ = [
    "Activate", "Avgpool", "Batchnorm", "Connected", "Convolutional", "Cost", "Crop", "Dropout",
    "Empty", "GaussianYolo", "Head", "Implicit", "Local", "LocalAvgpool", "Maxpool",
    "Normalization", "Pool", "Product", "Region", "Reorg", "Reorg3d", "Route", "Sam",
    "ScaleChannels", "Shortcut", "Softmax", "Strided", "Upsample", "Yolo",
]  # fmt: skip
