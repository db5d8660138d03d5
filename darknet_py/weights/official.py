"""Darknet's official weights and timm's backbones, and where their downloads are kept."""

import os
from pathlib import Path
from typing import NamedTuple

from darknet_py.errors import DarknetError
from darknet_py.files.io import StrPath
from darknet_py.files.paths import BUNDLED, names_checkpoint

_ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download"
# The maintained Darknet keeps copies of YOLOv3's files, whose first address has broken before.
_HANK_AI = "https://github.com/hank-ai/darknet/releases/download"
_PJREDDIE = "https://data.pjreddie.com"


class OfficialFile(NamedTuple):
    """A file that Darknet's authors have published at SERVER/FOLDER/NAME, or a timm backbone."""

    model: str  # the bundled cfg whose layers it holds: all, or the first N for NAME.conv.N
    folder: str | None  # None for a backbone that is cut from the model's whole weights instead
    size: int  # bytes
    sha256: str | None = None  # only where two independent public records agree on it
    server: str = _ALEXEYAB
    timm: str | None = None  # the classifier on Hugging Face that a backbone is cut from


OFFICIAL_FILES = {
    "yolov3-tiny.weights": OfficialFile(
        "yolov3-tiny",
        "v2.0",
        35_434_956,
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
        _HANK_AI,
    ),
    "yolov3-tiny.conv.15": OfficialFile("yolov3-tiny", None, 30_973_396),
    "yolov3.weights": OfficialFile(
        "yolov3",
        "v2.0",
        248_007_048,
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
        _HANK_AI,
    ),
    "yolov3-spp.weights": OfficialFile(
        "yolov3-spp",
        "files",
        252_209_544,
        "87a1e8c85c763316f34e428f2295e1db9ed4abcec59dd9544f8052f50de327b4",
        _PJREDDIE,
    ),
    "darknet53.conv.74": OfficialFile("yolov3", "files", 162_482_580, server=_PJREDDIE),
    "yolov4-tiny.weights": OfficialFile(
        "yolov4-tiny",
        "darknet_yolo_v4_pre",
        24_251_276,
        "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
    ),
    "yolov4-tiny.conv.29": OfficialFile(
        "yolov4-tiny",
        "darknet_yolo_v4_pre",
        19_789_716,
        "3c794b8420b12ed2a609daa71d075880e7bd152671323f5eb3e8d9e57e31785b",
    ),
    "yolov4.weights": OfficialFile(
        "yolov4",
        "darknet_yolo_v3_optimal",
        257_717_640,
        "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
    ),
    "yolov4.conv.137": OfficialFile(
        "yolov4",
        "darknet_yolo_v3_optimal",
        170_038_676,
        "11c5286cfbffabc9a3059927401ab3480e9483ceafd3265779a0dc26c769bed0",
    ),
    "yolov4-csp.weights": OfficialFile("yolov4-csp", "darknet_yolo_v4_pre", 211_944_840),
    "yolov4-csp.conv.142": OfficialFile("yolov4-csp", "darknet_yolo_v4_pre", 146_548_116),
    "yolov4x-mish.weights": OfficialFile("yolov4x-mish", "darknet_yolo_v4_pre", 399_388_168),
    "yolov4x-mish.conv.166": OfficialFile("yolov4x-mish", "darknet_yolo_v4_pre", 277_307_668),
    "yolov4-p5.weights": OfficialFile("yolov4-p5", "darknet_yolo_v4_pre", 283_669_892),
    "yolov4-p5.conv.232": OfficialFile("yolov4-p5", "darknet_yolo_v4_pre", 256_427_412),
    "yolov4-p6.weights": OfficialFile("yolov4-p6", "darknet_yolo_v4_pre", 510_868_180),
    "yolov4-p6.conv.289": OfficialFile("yolov4-p6", "darknet_yolo_v4_pre", 463_340_948),
    "yolov7-tiny.weights": OfficialFile(
        "yolov7-tiny",
        "yolov4",
        24_967_560,
        "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66",
    ),
    "yolov7-tiny.conv.87": OfficialFile("yolov7-tiny", None, 17_843_092),
    "yolov7.weights": OfficialFile(
        "yolov7",
        "yolov4",
        147_898_248,
        "4ecf7ca13ec5039ec7b79b0f25b156fda5eaf819d6c2bb6828ba55fe4f928332",
    ),
    "yolov7.conv.132": OfficialFile("yolov7", None, 121_266_068),
    "mobilenetv3-small.conv.85": OfficialFile(
        "mobilenetv3-small-yolo", None, 3_526_148, timm="timm/mobilenetv3_small_100.lamb_in1k"
    ),
    "mobilenetv3-large.conv.96": OfficialFile(
        "mobilenetv3-large-yolo", None, 11_355_716, timm="timm/mobilenetv3_large_100.ra_in1k"
    ),
    "efficientnet-lite0.conv.58": OfficialFile(
        "efficientnet-lite0-yolo", None, 11_993_284, timm="timm/efficientnet_lite0.ra_in1k"
    ),
    "ghostnet.conv.168": OfficialFile(
        "ghostnet-yolo", None, 10_143_892, timm="timm/ghostnet_100.in1k"
    ),
    "mixnet-s.conv.192": OfficialFile(
        "mixnet-s-yolo", None, 9_265_884, timm="timm/mixnet_s.ft_in1k"
    ),
}
# The file from which each bundled cfg starts its training.
BACKBONES = {
    **{file.model: name for name, file in OFFICIAL_FILES.items() if ".conv." in name},
    "yolov3-spp": "darknet53.conv.74",
    "yolov4-custom": "yolov4.conv.137",
    **dict.fromkeys(
        ("yolov4-tiny-custom", "yolov4-tiny-3l", "yolov4-tiny-cbam"), "yolov4-tiny.conv.29"
    ),
}


def backbone_layers(name: str) -> int:
    """The number of layers that a backbone holds, which ends its name."""
    return int(name.rpartition(".")[2])


def names_model(source: StrPath) -> bool:
    """Whether this names a whole model, where a cfg would usually stand."""
    is_official = f"{source}.weights" in OFFICIAL_FILES and not os.path.isfile(source)  # noqa: PTH113
    return is_official or names_checkpoint(source) or Path(source).suffix.lower() == ".weights"


def download_folder() -> Path:
    """Where downloads go unless the user names a folder, and where commands look for them."""
    if chosen := os.environ.get("DARKNET_PY_WEIGHTS"):
        return Path(chosen)
    if (BUNDLED / "weights").is_dir():  # a checkout
        return BUNDLED / "weights"
    from platformdirs import user_cache_path

    return user_cache_path("darknet-py")


def or_downloaded(path: Path) -> Path:
    """`path`, or if it is the bare name of a missing official file, our download of that."""
    if path.name not in OFFICIAL_FILES or os.path.exists(path):  # noqa: PTH110
        return path
    command = f"darknet-py download {path.name.removesuffix('.weights')}"
    if path.parent not in (Path(), Path("weights")):
        raise DarknetError(f"it is not found; get it with: {command} -out {path.parent}", path)
    if not (download_folder() / path.name).exists():
        raise DarknetError(f"it is not found; get it with: {command}", path)
    return download_folder() / path.name
