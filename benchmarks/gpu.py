"""A real GPU's first ten minutes: the tests that matter most, then timings, the most telling first.

It needs no data and no network. Each row runs in a process of its own, so that one which crashes
or hangs costs no other, and is added to the report as soon as it is known.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.fixtures import Row
from darknet_py.train.fast.paths import PATH_NAMES

ROOT = Path(__file__).resolve().parent.parent
TESTS = [
    "tests/cuda/test_kernels.py",
    "tests/train/test_fast_paths.py::test_replayed_passes_give_darknets_weights",
    "tests/train/test_fast_paths.py::test_rounding_in_16_bits_is_not_taken_for_a_fault",
    "tests/train/test_compiled.py::test_compiled_graphs_pass_their_checks_in_16_bits_at_random_sizes",
    "tests/infer/test_cuda_graphs.py",
]
_MOST_SECONDS_A_ROW = 150


def jobs():
    """Each row's title, and the arguments of `gpu_jobs.py` that measure it."""
    yield "Device", ["device"]
    yield "yolov4 512", ["train", "yolov4", "512"]
    yield "The recipe on 12 MP photographs", ["recipe"]
    yield "yolov4 512 in plain PyTorch, fp32", ["peer", "yolov4", "512"]
    for title, job in {"yolov4 512": ["train", "yolov4", "512"], "The recipe": ["recipe"]}.items():
        for path, name in reversed(PATH_NAMES.items()):
            yield f"{title}, switching {name}", [*job, "--switch", path]
    yield "yolov4 512, fp16", ["train", "yolov4", "512", "--precision", "fp16"]
    yield "yolov4 608", ["train", "yolov4", "608"]
    yield "yolov4-tiny 416", ["train", "yolov4-tiny", "416"]
    yield "yolov4 512, one image", ["detect", "yolov4", "512"]
    yield "yolov4-tiny 416, one image", ["detect", "yolov4-tiny", "416"]


def last_words(module, arguments, folder, seconds, log):
    """Runs a Python module, and returns the last line that it prints. All go to the `log`."""
    command = [sys.executable, "-m", module, *arguments]
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    with log.open("a", encoding="utf-8") as file:
        print(f"\n$ {' '.join(command)}", file=file, flush=True)
        output = {"stdout": file, "stderr": subprocess.STDOUT}
        try:
            run = subprocess.run(command, cwd=folder, env=environment, timeout=seconds, **output)
        except subprocess.TimeoutExpired:
            return f"STOPPED after {seconds:.0f} s"
    last = log.read_text(encoding="utf-8", errors="replace").splitlines()[-1]
    return f"FAILED: {last}" if run.returncode else last


def rows(options, scratch):
    deadline, log = time.monotonic() + 60 * options.minutes, options.out.with_suffix(".log")
    marker = "cpu_twin" if options.device == "cpu" else "cuda"
    runs = [("Tests", "pytest", ["-q", "-m", marker, *TESTS], ROOT)]
    shared = ["--device", options.device, *["--shrink"] * options.shrink]
    runs += [(title, "benchmarks.gpu_jobs", [*job, *shared], scratch) for title, job in jobs()]
    for title, module, arguments, folder in runs:
        if options.only.lower() in title.lower():
            seconds = min(_MOST_SECONDS_A_ROW, deadline - time.monotonic())
            if seconds < 10:
                yield Row(title, "out of time")
            else:
                yield Row(title, last_words(module, arguments, folder, seconds, log))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--minutes", type=float, default=9.5, help="stop by then")
    parser.add_argument("--only", default="", help="only the rows whose title has this text")
    parser.add_argument("--out", type=Path, default="gpu-check.md", help="added to, as is its .log")
    parser.add_argument("--shrink", action="store_true", help="tiny sizes, to try it on a CPU")
    options, has_failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as scratch, options.out.open("a", encoding="utf-8") as file:
        print("\n| Work | Measured |\n|---|---|", file=file)
        for row in rows(options, scratch):
            print(row, flush=True)
            print(row, file=file, flush=True)
            has_failed |= row.measured.startswith(("FAILED", "STOPPED"))
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
