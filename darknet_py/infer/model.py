"""Opens a model to run it. Unlike one that is to be trained, it may be an exported file."""

from collections.abc import Sequence

from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath
from darknet_py.files.paths import names_export
from darknet_py.infer.exported import ExportedModel, read_exported
from darknet_py.weights.format import Weights
from darknet_py.weights.model import Model, load_model

Runnable = Model[Weights | ExportedModel]


def open_model(source: StrPath, weights: StrPath | None, overrides: Sequence[str]) -> Runnable:
    """As `load_model`. An exported file stands for the weights, or for the cfg and the weights."""
    if names_export(source) and weights is not None and str(weights) != str(source):
        raise DarknetError("an exported model holds its own weights; give no others", source)
    if not names_export(weights or source):
        return load_model(source, weights, overrides)
    exported = read_exported(weights or source)
    return Model(exported.plan(source, overrides), exported, exported.names)
