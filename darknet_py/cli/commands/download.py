"""`download`: fetches official weights, or the COCO dataset."""

from argparse import Namespace
from pathlib import Path

from darknet_py.cli.output.terminal import say
from darknet_py.errors import DarknetError, excerpt
from darknet_py.progress import progress_bar
from darknet_py.projects.coco import get_coco
from darknet_py.weights.download import download_official
from darknet_py.weights.official import OFFICIAL_FILES


def run(arguments: Namespace) -> int:
    known = {name.removesuffix(".weights"): name for name in (*OFFICIAL_FILES, "coco")}
    wanted = [name.removesuffix(".weights") for name in arguments.files]
    if unknown := [name for name in wanted if name not in known]:
        raise DarknetError(f"there is no download {excerpt(unknown[0])}; use {', '.join(known)}")
    folder = Path(arguments.out) if arguments.out else None
    for name in wanted:
        if name == "coco":
            get_coco(place := folder or Path("data/coco"), arguments.mirror, progress_bar)
            say(f"COCO is in {place}, and its .zip files can go. From data/coco, train with:")
            say("  darknet-py detector train cfg/coco.data cfg/yolov4.cfg")
        else:
            path = download_official(known[name], folder, arguments.mirror, progress_bar)
            say(f"{path} is ready" + ("" if folder else f"; commands find it as {path.name}"))
    return 0
