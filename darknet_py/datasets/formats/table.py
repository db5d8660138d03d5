"""Every format that `init` reads."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from darknet_py.datasets.annotations import AnnotationFile
from darknet_py.datasets.folder import Folder
from darknet_py.datasets.formats import coco, cvat, darknet, label_studio, labelme, ultralytics, voc


class DatasetFormat(NamedTuple):
    """One kind of dataset."""

    key: str  # its value of -format
    title: str
    # The files of this kind. It must be quick, and must not raise for a file of another kind.
    find: Callable[[Folder], list[Path]]
    # None where the boxes are in Darknet's label files, which number their classes.
    read: Callable[[Path], AnnotationFile] | None = None


FORMATS = {
    kind.key: kind
    for kind in (
        DatasetFormat("ultralytics", "Ultralytics YAML", ultralytics.find),
        DatasetFormat("darknet", "Darknet labels", darknet.find),
        DatasetFormat("coco", "COCO JSON", coco.find, coco.read),
        DatasetFormat("voc", "VOC XML", voc.find, voc.read),
        DatasetFormat("cvat", "CVAT XML", cvat.find, cvat.read),
        DatasetFormat("labelme", "LabelMe JSON", labelme.find, labelme.read),
        DatasetFormat("labelstudio", "Label Studio JSON", label_studio.find, label_studio.read),
    )
}
