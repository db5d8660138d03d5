"""Times a pruned model, in fp32 and int8, beside the unpruned one in OpenCV 4 and in Darknet.

python -m benchmarks.pruning DATA CFG WEIGHTS NAME [--opencv PYTHON] [--darknet PROGRAM]

The first four are the arguments that `darknet-py prune` was given.
"""

import argparse
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.fixtures import Row, print_rows, write_cfg
from benchmarks.inference import darknet_peer, on_array, opencv_peer, take_turns
from darknet_py import Detector
from darknet_py.cfg.data_file import load_data_file
from darknet_py.data.lists import read_image_list

IMAGES_A_TURN = 10


def parse_options():
    def absolute(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "cfg", "weights", "name"):
        parser.add_argument(name, type=absolute)
    parser.add_argument("--opencv", type=absolute, help="a Python that has OpenCV 4")
    parser.add_argument("--darknet", type=absolute, help="the original program")
    return parser.parse_args()


def measure(options, detectors, scores, photographs):
    contenders = {title: on_array(detector) for title, detector in detectors.items()}
    names = detectors["Unpruned"].names
    Path("bench.names").write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
    Path("bench.data").write_text(f"classes={len(names)}\nnames=bench.names\n")
    cfg = write_cfg(options.cfg, "bench.cfg")
    with ExitStack() as stack:
        peers = {}
        if options.opencv:
            peers["OpenCV 4"] = opencv_peer(stack, options.opencv, cfg, options.weights)
        if options.darknet:
            peers["Darknet"] = darknet_peer(stack, options.darknet, cfg, options.weights)
        times = take_turns(contenders | peers, photographs, IMAGES_A_TURN)
    for title in peers:
        yield Row(f"Unpruned, in {title}", f"{1000 * np.median(times[title]):.1f} ms")
    for title in detectors:
        others = [x for x in ("Unpruned", *peers) if x != title]
        ratios = (f"{np.median(times[x] / times[title]):.1f}x {x}" for x in others)
        figures = f"{1000 * np.median(times[title]):.1f} ms", f"AP {scores[title]:.1f}", *ratios
        yield Row(title, ", ".join(figures))


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    pruned = f"{options.name}.weights"
    detectors = {
        "Unpruned": Detector(options.cfg, options.weights, options.data, device="cpu"),
        "Pruned": Detector(pruned, names=options.data, device="cpu"),
        "Pruned, int8": Detector(pruned, names=options.data, device="cpu", precision="int8"),
    }
    scores = {title: 100 * x.val(options.data, coco=True).coco[0] for title, x in detectors.items()}
    photographs = [x.absolute() for x in read_image_list(load_data_file(options.data).valid)]
    print_rows(measure(options, detectors, scores, photographs))


if __name__ == "__main__":
    main()
