from ctypes import c_int, pointer

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError, Detector
from darknet_py.compat import darknet


@pytest.fixture
def loaded(project):
    darknet.set_gpu(-1)
    network, names, colours = darknet.load_network("net.cfg", "net.data", "start.weights")
    image = darknet.make_image(darknet.network_width(network), darknet.network_height(network), 3)
    darknet.copy_image_from_bytes(image, cv2.imread("image.png")[..., ::-1].tobytes())
    return network, names, colours, image


def test_detect_image_gives_percent_strings_and_centred_pixels(loaded, capsys):
    network, names, colours, image = loaded
    found = darknet.detect_image(network, names, image, thresh=0.25)
    expected = Detector("net.cfg", "start.weights", names, device="cpu")("image.png")
    name, percent, box = found[-1]
    assert name == expected.class_name[0]
    assert float(percent) == pytest.approx(100 * expected.confidence[0], abs=0.011)
    corners = np.clip(darknet.bbox2points(box), 0, [96, 64, 96, 64])
    assert corners == pytest.approx(expected.xyxy[0], abs=0.51)
    assert (
        darknet.detect_image(network, names, darknet.load_image(b"image.png", 0, 0), 0.25) == found
    )
    assert darknet.draw_boxes(found, np.zeros((64, 96, 3), np.uint8), colours).any()
    darknet.print_detections(found, coordinates=True)
    assert f"{name}: {percent}%    (left_x: " in capsys.readouterr().out


def test_the_low_level_calls_and_the_batch_agree_with_detect_image(loaded):
    network, names, _, image = loaded

    def finished(detections, count):
        darknet.do_nms_sort(detections, count, len(names), 0.45)
        return sorted(darknet.decode_detection(darknet.remove_negatives(detections, names, count)))

    expected, count = sorted(darknet.detect_image(network, names, image, 0.25)), pointer(c_int())
    assert 0 < darknet.predict_image(network, image)[0] < 1.1
    detections = darknet.get_network_boxes(network, 96, 64, 0.25, 0.5, None, 0, count, 0)
    assert finished(detections, count[0]) == expected
    pair = np.tile(np.ctypeslib.as_array(image.data, (3, 64, 96)), (2, 1, 1, 1))
    both = darknet.IMAGE(96, 64, 3, pair.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    second = darknet.network_predict_batch(network, both, 2, 96, 64, 0.25, 0.5, None, 0, 0)[1]
    assert [x[0] for x in finished(second.dets, second.num)] == [x[0] for x in expected]


def test_bytes_of_another_size_are_an_error_not_a_crash(loaded):
    with pytest.raises(DarknetError, match="3 bytes do not fit"):
        darknet.copy_image_from_bytes(loaded[3], b"abc")


def test_load_metas_result_gives_the_older_form(loaded):
    network, names, _, image = loaded
    old = darknet.detect_image(network, darknet.load_meta(b"net.data"), image, 0.25)
    new = darknet.decode_detection((name.decode(), score, box) for name, score, box in old)
    assert sorted(new) == sorted(darknet.detect_image(network, names, image, 0.25))
    assert old[0][1] == max(score for _, score, _ in old) <= 1


def test_the_rarer_functions(loaded):
    network, _, _, image = loaded
    darknet.init_cpu()
    darknet.predict_image(network, image)
    count = c_int()
    blank = darknet.make_network_boxes(network, 0.25, count)
    found = darknet.get_network_boxes(network, 96, 64, 0.25, 0.5, None, 0, None)
    assert len(blank) == count.value == len(found) > 0 == blank[0].prob[0]
    darknet.free_ptrs(blank, count)

    large, inside, apart = [("a", "9", x) for x in ((50, 50, 40, 40), (50, 50, 9, 9), (9, 9, 9, 9))]
    assert darknet.non_max_suppression_fast([inside, apart, large], 0.5) == [large, apart]
    assert darknet.non_max_suppression_fast([], 0.5) == []
