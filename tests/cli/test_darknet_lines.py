"""Command lines in the shapes that public READMEs, notebooks and scripts give them.

The files are the test's own. A camera or a URL is a local video here, and a port is any free one.
"""

import shlex
import shutil
from pathlib import Path

import pytest

from darknet_py import Network
from darknet_py.media.images import read_image
from tests.support import edit, write_video

FILES = {
    "START": "net.data net.cfg backbone.conv.3",
    "MODEL": "net.data net.cfg start.weights",
    "CLASSIFIER": "kinds.data kinds.cfg",
}
TRAINED, PICTURE = "backup/net_final.weights", "predictions.jpg"

# Each line, and a file that it writes or a text that it prints.
RUNNING = [
    ("detector -map -dont_show train net.data net.cfg", TRAINED),
    ("detector -map -dont_show --verbose train net.data net.cfg", "backup/net_best.weights"),
    ("detector -gpus 0 -verbose -log output.log -map -dont_show train net.data net.cfg", TRAINED),
    ("detector -gpus 0,1,2,3 -map -dont_show train net.data net.cfg", TRAINED),
    ("-i 0 detector train START", TRAINED),
    ("detector train START -dont_show -i 0 -map", TRAINED),
    ("detector train START -dont_show 0", TRAINED),
    ("detector train START -map -mAP_epochs 2", TRAINED),
    ("detector train START -gpu 0 -map -dont_show", TRAINED),
    ("detector train START -i 0,1,2 -dont_show", TRAINED),
    ("detector train START net.names", TRAINED),
    ("detector train net.data net.cfg expected.weights -clear 1", TRAINED),
    ("detector train net.data net.cfg expected.weights -map -clear", TRAINED),
    ("detector train MODEL -clear 1 -dont_show -mjpeg_port 0 -map", TRAINED),
    ("detector test MODEL image.png", PICTURE),
    ("detector test MODEL -ext_output image.png", "left_x"),
    ("detector test ./net.data ./net.cfg ./start.weights image.png -i 0 -thresh 0.25", PICTURE),
    ("detector test MODEL -i 0 -thresh 0.25 image.png -ext_output", "left_x"),
    ("detector test MODEL image.png -thresh .6", PICTURE),
    ("detector test MODEL -thresh 0.25", "image.png: Predicted"),
    ("detector test MODEL -dont_show -ext_output", "left_x"),
    ("detector test MODEL -ext_output -dont_show -out result.json", "result.json"),
    ("detector test MODEL -thresh 0.25 -dont_show -save_labels", "Predicted in"),
    ("detect net.cfg start.weights -i 0 -thresh 0.25", PICTURE),
    ("detector demo MODEL -ext_output clip.avi", "left_x"),
    ("detector demo MODEL -i 1 clip.avi", "Objects:"),
    ("detector demo MODEL clip.avi -gpus 0,1", "Objects:"),
    ("detector demo MODEL clip.avi -out_filename res.avi", "res.avi"),
    ("detector demo MODEL clip.avi -json_port 0 -mjpeg_port 0 -ext_output", "left_x"),
    ("detector demo MODEL clip.avi -dont_show -json_file_output results.json", "results.json"),
    ("detector demo MODEL -dont_show clip.avi -i 0 -out_filename a.avi -thresh 0.7", "a.avi"),
    ("detector demo MODEL -dont_show 'My Drive/영상.avi' -out_filename a.mp4 -ext_output", "a.mp4"),
    ("-i 1 detector demo MODEL clip.avi -dont_show -out_filename res.avi", "res.avi"),
    (r"detector map net.data net.cfg '.\start.weights'", "mAP@0.50"),
    ("detector map MODEL -iou_thresh 0.75 -points 101", "101 Recall-points"),
    ("detector map MODEL -thresh 0.3 -iou_thresh 0.3 -points 0", "mAP@0.30"),
    ("detector valid MODEL -map", "Saved results"),
    ("detector valid MODEL -gpus 0,1", "Saved results"),
    ("detector valid MODEL -out voc900 -thresh 0.5 -gpu 0", "voc900"),
    ("-i 0 detector recall MODEL", "Recall:"),
    ("detector calc_anchors net.data -num_of_clusters 2 -width 320 -height 256", "anchors.txt"),
    (
        "detector calc_anchors net.data -num_of_clusters 2 -width 96 -height 96 -show 0",
        "anchors.png",
    ),
    ("partial net.cfg start.weights model/net.conv.15 15", "model/net.conv.15"),
    ("classifier train -dont_show -gpus 0,1 CLASSIFIER", "backup/kinds_final.weights"),
    ("-i 0 classifier train CLASSIFIER", "backup/kinds_final.weights"),
    ("classifier predict CLASSIFIER kinds.weights image.png", "Predicted in"),
    ("classifier valid CLASSIFIER kinds.weights", "top 1"),
    ("version", "darknet-py "),
]
# Each line, and the reason for which it cannot run.
FAILING = [
    ("train net.data net.cfg", "did you mean 'detector train'"),
    ("-i 1 imagenet test kinds.cfg kinds.weights", "'imagenet' is not supported"),
    ("detector demo test MODEL -dont_show clip.avi -i 0", "'clip.avi' is one too many"),
    ("detector recall MODEL expected.weights", "'expected.weights' is one too many"),
    ("detector recall net.names net.cfg start.weights", "net.names:1: "),
    ("detector train net.data net backbone.conv.3", "no cfg or model is called 'net'"),
    ("detector calc_anchors net.data -width 96 -height 96 -showpause", "did you mean -show"),
]


@pytest.fixture
def run(darknet, project):
    edit("net.cfg", "max_batches=12\npolicy=steps\nsteps=9\nscales=0.1", "max_batches=1")
    edit("net.cfg", "burn_in=3\n", "")
    darknet("partial net.cfg start.weights backbone.conv.3 3")
    write_video("clip.avi", [read_image("image.png")] * 2)
    for copy in ("My Drive/영상.avi", "photos/cat/1.png", "photos/dog/1.png"):
        Path(copy).parent.mkdir(parents=True)
        shutil.copy("clip.avi" if copy.endswith(".avi") else "image.png", copy)
    Path("kinds.txt").write_text("cat\ndog")
    Path("kinds.data").write_text("train=photos\nlabels=kinds.txt")
    kinds = "[net] width=8 height=8 channels=3 batch=2 max_batches=1 [connected] output=2 [softmax]"
    Path("kinds.cfg").write_text(kinds.replace(" ", "\n"))
    Network.from_cfg("kinds.cfg").save_weights("kinds.weights")

    def run(line, status):
        for name, files in FILES.items():
            line = line.replace(name, files)
        quicker = ["-workers", "0"] if "train " in line else []
        result = darknet("", *shlex.split(line), *quicker, stdin=b"image.png\n", status=status)
        return result.out + result.err

    return run


@pytest.mark.parametrize(("line", "outcome"), RUNNING)
def test_it_runs(run, line, outcome):
    assert not Path(outcome).exists()
    assert outcome in run(line, status=0) or Path(outcome).is_file()


@pytest.mark.parametrize(("line", "reason"), FAILING)
def test_it_fails_for_a_true_reason(run, line, reason):
    assert reason in run(line, status=1)
