"""Measures darknet-py on the CPU beside whichever peers are given, and prints a table."""

import argparse
import os
import warnings
from pathlib import Path

from benchmarks import inference, throughput, training
from benchmarks.fixtures import (
    print_rows,
    write_cfg,
    write_data,
    write_photographs,
    write_quiet_weights,
)


def absolute(text):
    return Path(text).absolute() if text else None


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--darknet", type=absolute, help="a Darknet binary")
    parser.add_argument("--opencv", type=absolute, help="a Python that has OpenCV 4")
    parser.add_argument("--tiny", type=absolute, default="weights/yolov4-tiny.weights")
    parser.add_argument(
        "--data", type=absolute, default=os.environ.get("DARKNET_PY_TESTDATA", "../shared")
    )
    parser.add_argument("--folders", action="store_true", help="time only whole folders")
    return parser.parse_args()


def models(options):
    """Each benchmarked model's name, cfg and weights, and whether the weights are trained."""
    fastest = options.data / "models/yolo-fastest-1.1"
    for name, source, weights, side in (
        ("yolov4-tiny", "cfg/yolov4-tiny.cfg", options.tiny, 416),
        ("yolo-fastest-1.1", Path(f"{fastest}.cfg"), Path(f"{fastest}.weights"), 320),
        ("yolov4", "cfg/yolov4.cfg", None, 416),
    ):
        if isinstance(source, str) or source.exists():
            cfg = write_cfg(source, f"{name}.cfg", f"net.width={side}", f"net.height={side}")
            is_trained = weights is not None and weights.exists()
            yield (
                f"{name} {side}",
                cfg,
                weights if is_trained else write_quiet_weights(cfg),
                is_trained,
            )


def measure(options):
    real = sorted(options.data.glob("datasets/coco74/images/*.jpg"))
    photographs = real or sorted(write_photographs(Path("images").absolute()).glob("*.jpg"))
    write_data(photographs)
    found = list(models(options))
    for name, cfg, weights, _ in found[:-1]:  # all but yolov4, which would take many minutes
        yield from throughput.compare(name, cfg, weights, photographs, options.opencv)
        yield throughput.busy_cores(name, cfg, weights, photographs)
    if options.folders:
        return
    for name, cfg, weights, is_trained in found:
        yield from inference.compare(name, cfg, weights, photographs, options)
        if is_trained and real:
            yield inference.accuracy(name, cfg, weights)
    _, cfg, weights, _ = found[0]
    yield inference.overhead(cfg, weights, photographs)
    yield inference.cold_start(cfg, weights, photographs[0])
    yield inference.scaling(cfg, weights, photographs)
    yield from training.iterations(options.darknet)
    yield training.loader()
    yield training.kept_memory()


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    print_rows(measure(options))


if __name__ == "__main__":
    main()
