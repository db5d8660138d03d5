"""Saves matplotlib's figures as PNG."""

import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from darknet_py.files.io import write_file

# Decorates a function that plots users' text, where matplotlib would take $ signs for a formula.
plain_text = matplotlib.rc_context({"text.parse_math": False})


def encode_png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(picture, format="png")
    return picture.getvalue()


def write_png(path: Path, figure: Figure) -> None:
    write_file(path, encode_png(figure))
