import re
from pathlib import Path

import numpy as np
import pytest

from darknet_py import Network
from darknet_py.media.images import write_image
from tests.support import edit

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
FILES = "colours.data colours.cfg"
TRAINED = f"{FILES} backup/colours_final.weights"
RECIPE = """[net]
width=32\nheight=32\nchannels=3\nbatch=8\nsubdivisions=4\nmax_batches=100\nlearning_rate=.02
min_crop=32\nmax_crop=48\nangle=7\naspect=.75\nexposure=1.2\ncutmix=1\nlabel_smooth_eps=.1
"""


@pytest.fixture
def colours(project):
    """A classifier on the first two layers of the project's detector."""
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        Path("photos", name).mkdir(parents=True)
        for number in range(4):
            noisy = (rng.integers(-30, 30, (40, 50, 3)) + colour).astype(np.uint8)
            write_image(Path(f"photos/{name}/{number}.jpg"), noisy)
    Path("labels.txt").write_text("\n".join(COLOURS))
    Path("colours.data").write_text("train=photos\nlabels=labels.txt\ntop=2")
    backbone = "".join(re.split(r"(?=\[)", Path("net.cfg").read_text())[2:4])
    top = "[avgpool]\n[connected]\noutput=3\nactivation=linear\n[softmax]\n"
    Path("colours.cfg").write_text(RECIPE + backbone + top)


def test_a_backbone_is_pretrained_cut_and_used_by_a_detector(darknet, colours):
    result = darknet(f"classifier train {FILES} -topk")
    assert result.err == ""
    assert re.search(r"(?m)^100, 66.667: \S+, \S+ avg, 0.020000 rate, .* 800 images", result.out)
    assert darknet(f"classifier valid {TRAINED}").out.endswith(
        "11: top 1: 1.000000, top 2: 1.000000\n"
    )
    guesses = darknet(f"classifier predict {TRAINED} photos/blue/0.jpg").out.splitlines()[1:]
    assert (len(guesses), guesses[0][:6]) == (2, "blue: ")
    alone = darknet("classify backup/colours_final.weights photos/blue/0.jpg").out
    assert alone.splitlines()[1] == guesses[0]
    Path("backup/colours.model.json").unlink()
    numbered = darknet("classify colours.cfg backup/colours_final.weights photos/blue/0.jpg").out
    assert numbered.splitlines()[1] == guesses[0].replace("blue", "2")

    darknet("partial colours.cfg backup/colours_final.weights colours.conv.2 2")
    result = darknet("detector train net.data net.cfg colours.conv.2 -set 3.stopbackward=1")
    assert "Loaded the first 3 of 21 layers" in result.out
    detector = Network.from_cfg("net.cfg", "backup/net_final.weights")
    classifier = Network.from_cfg("colours.cfg", "backup/colours_final.weights")
    assert detector.layers[1].conv.weight.equal(classifier.layers[1].conv.weight)


@pytest.mark.parametrize(
    ("name", "message"), [("redgreen", "both the labels"), ("grey", "none of the labels")]
)
def test_an_image_of_no_clear_class_is_an_error(darknet, colours, name, message):
    Path("photos/red/0.jpg").rename(f"{name}.jpg")
    Path("list.txt").write_text(f"{name}.jpg\nphotos/red/1.jpg")
    edit("colours.data", "=photos", "=list.txt")
    assert message in darknet(f"classifier train {FILES}", status=1).err


def test_each_kind_of_network_names_its_own_commands(darknet, colours):
    assert "use the classifier commands" in darknet(f"detector train {FILES}", status=1).err
    assert "use the detector commands" in darknet("classifier train net.data net.cfg", status=1).err
