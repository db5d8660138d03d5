"""Reads COCO's JSON."""

from collections import Counter, defaultdict
from pathlib import Path

from darknet_py.errors import DarknetError, warn
from darknet_py.metrics.coco import coco_file
from darknet_py.projects.annotated import Annotated, Annotation, Item, Tree, clean_names


def read_coco(path: Path) -> tuple[list[str], list[Annotation]]:
    """The class names in the order of their ids, and the images. Crowd boxes are left out."""
    with coco_file(path) as coco:
        categories = sorted(coco["categories"], key=lambda category: category["id"])
        names = clean_names((category["name"] for category in categories), path)
        uses = Counter(names)
        name_of = {
            category["id"]: name if uses[name] == 1 else f"{name} {category['id']}"
            for category, name in zip(categories, names, strict=True)
        }
        boxes = defaultdict(list)
        for one in coco["annotations"]:
            if not one.get("iscrowd"):
                left, top, width, height = map(float, one["bbox"])
                boxes[one["image_id"]].append(
                    (name_of[one["category_id"]], left, top, width, height)
                )
        images = [
            Annotation(
                x["file_name"],
                (float(x.get("width") or 0), float(x.get("height") or 0)),
                boxes[x["id"]],
            )
            for x in coco["images"]
        ]
    return list(name_of.values()), images


def coco_files(tree: Tree) -> list[Path]:
    """COCO's own archive has captions and keypoints beside its instances."""
    files = tree.ending_in(".json")
    instances = [path for path in files if path.name.startswith("instances")]
    return instances or [
        x for x in files if b'"categories"' in (text := x.read_bytes()) and b'"annotations"' in text
    ]


def from_coco(tree: Tree, files: list[Path]) -> Annotated:
    names, items = {}, []
    for path in files:
        own_names, annotations = read_coco(path)
        names.update(dict.fromkeys(own_names))
        images = [tree.image_called(one.file_name, path) for one in annotations]
        absent = [one.file_name for one, x in zip(annotations, images, strict=True) if not x]
        if absent:
            cause = f"{len(absent)} of its images are not under {tree.root}, such as {absent[0]}"
            if len(absent) == len(images) and not files[1:]:
                raise DarknetError(cause, path)
            warn(f"{cause}; they are left out", path)
        items += [
            Item(image, tree.split_of(path, image.parent), annotation)
            for image, annotation in zip(images, annotations, strict=True)
            if image
        ]
    return Annotated("COCO JSON", list(names), items)
