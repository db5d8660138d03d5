"""`python -m darknet_py.zoo FOLDER` writes every known architecture's cfg there."""

import argparse
from pathlib import Path

from darknet_py.zoo.models import MODELS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, build in MODELS.items():
        (folder / f"{name}.cfg").write_text(build().text(), encoding="utf-8", newline="\n")
