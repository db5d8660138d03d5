import re

import numpy as np

from tests.support import PARITY, floats


def test_info_shows_the_recorded_shapes_and_bflops(darknet):
    recording, output = np.load(PARITY / "zoo/yolov4.npz"), darknet("info cfg/yolov4.cfg").out
    rows = [line for line in output.splitlines() if re.match(r" *\d+  ", line)]
    shapes = [re.findall(r"(\d+)x(\d+)x(\d+)", row)[-1][::-1] for row in rows]
    assert np.array_equal(np.array(shapes, int), recording["cfg_shapes"])
    assert f"Total BFLOPS {recording['cfg_bflops'].sum():.3f}" in output
    assert "257,717,640 bytes" in output


def test_ops_counts_two_for_each_multiplication(darknet):
    assert "Operations: 6.91 Bn" in darknet("ops cfg/yolov4-tiny.cfg").out


def test_speed_prints_darknets_lines(darknet, project):
    pattern = r"\n3 evals, \S+ Seconds\nSpeed: \S+ sec/eval\nSpeed: \S+ Hz\n"
    assert re.fullmatch(pattern, darknet("speed net.cfg 3").out)


def test_average_is_the_mean_and_spares_its_inputs(darknet, project):
    files = "start.weights expected.weights"
    assert darknet(f"average net.cfg mean.weights {files}").status == 0
    assert np.allclose(floats("mean.weights"), sum(map(floats, files.split())) / 2)
    assert "an input of" in darknet(f"average net.cfg start.weights {files}").err
