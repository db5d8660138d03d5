"""Writes one dataset as each labelling tool would export it, with that tool's known habits."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image

NAMES = ["ant", "bee", "cow"]
# What a camera does to the upright picture, for each EXIF tag that undoes it.
STORING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM, 5: Image.Transpose.TRANSPOSE, 6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE, 8: Image.Transpose.ROTATE_270,
}  # fmt: skip


class Photo(NamedTuple):
    stem: str
    size: tuple  # upright
    orientation: int
    boxes: list  # class, left, top, right, bottom, in upright pixels


def random_photos(rng, count=6):
    photos = []
    for number in range(count):
        size = [(96, 64), (64, 96), (80, 80)][rng.integers(3)]
        boxes = []
        for class_id in [number % 3, *rng.integers(3, size=rng.integers(3)).tolist()]:
            xs, ys = (sorted(rng.choice(range(0, side, 4), 2, replace=False)) for side in size)
            boxes.append((class_id, *map(int, (xs[0], ys[0], xs[1], ys[1]))))
        photos.append(Photo(f"my shot ({number})", size, int(rng.integers(1, 9)), boxes))
    return photos


def as_stored(image, orientation):
    return image.transpose(STORING[orientation]) if orientation > 1 else image


def save(path, photo, rng):
    pixels = rng.integers(0, 255, (*photo.size[::-1], 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = photo.orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    as_stored(Image.fromarray(pixels), photo.orientation).save(path, exif=exif)


def seen_without_exif(photo):
    """The photo for a tool that shows the pixels as stored. Its boxes are found by painting."""
    boxes = []
    for class_id, *corners in photo.boxes:
        (mask := Image.new("L", photo.size)).paste(255, corners)
        boxes.append((class_id, *as_stored(mask, photo.orientation).getbbox()))
    return photo._replace(size=as_stored(mask, photo.orientation).size, boxes=boxes)


def with_habits(photo, rng):
    """Labelled at another resolution, and with boxes dragged in any direction."""
    scale, boxes = [1, 2, 0.5][rng.integers(3)], []
    for class_id, *corners in photo.boxes:
        (x1, x2), (y1, y2) = (rng.permutation(corners[axis::2]) * scale for axis in (0, 1))
        boxes.append((class_id, *map(float, (x1, y1, x2, y2))))
    return photo._replace(size=tuple(int(side * scale) for side in photo.size), boxes=boxes)


def uploaded(stem, number):
    return f"0a1b2c3{number}-" + stem.replace(" ", "_").replace("(", "").replace(")", "")


def darknet(f, photos, name="images/{stem}.txt"):
    f.lines("classes.txt", NAMES)
    for number, (stem, (w, h), _, boxes) in enumerate(photos):
        lines = [
            f"{c} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} {(x2 - x1) / w} {(y2 - y1) / h}"
            for c, x1, y1, x2, y2 in boxes
        ]
        f.lines(name.format(stem=stem, upload=uploaded(stem, number)), lines)


def label_studio_yolo(f, photos):
    darknet(f, photos, "labels/{upload}.txt")


def coco(f, photos, name=lambda photo, _: f"C:\\data\\{photo.stem}.JPG", **more):
    images = [
        {"id": str(n), "file_name": name(x, n), "width": x.size[0], "height": x.size[1]}
        for n, x in enumerate(photos)
    ]
    boxes = [
        {"image_id": n, "category_id": c + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for n, photo in enumerate(photos)
        for c, x1, y1, x2, y2 in photo.boxes
    ]
    categories = [{"id": n + 1, "name": name} for n, name in enumerate(NAMES)]
    content = {"images": images, "categories": categories[::-1], "annotations": boxes, **more}
    f.text("result.json", json.dumps(content))


def label_studio_coco(f, photos):
    """Its boxes are upright, but it states the size of the stored pixels."""
    stated = [x._replace(size=x.size[::-1]) if x.orientation > 4 else x for x in photos]
    info = {"contributor": "Label Studio"}
    coco(f, stated, lambda photo, n: f"images/{uploaded(photo.stem, n)}.jpg", info=info)


def voc(f, photos):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    for stem, (w, h), _, boxes in photos:
        objects = "".join(
            f"<object><name>{NAMES[c]}</name>{box.format(*np.add(corners, 1))}</object>"
            for c, *corners in boxes
        )
        size = f"<size><width>{w}</width><height>{h}</height></size>"
        f.text(f"Annotations/{stem}.xml", f"<annotation>{size}{objects}</annotation>")


def cvat(f, photos):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = "".join(
        f'<image name="{stem}.jpg" width="{w}" height="{h}">'
        + "".join(box.format(NAMES[c], *corners) for c, *corners in boxes)
        + "</image>"
        for stem, (w, h), _, boxes in photos
    )
    f.text("annotations.xml", f"<annotations>{images}</annotations>")


def labelme(f, photos):
    for stem, (w, h), _, boxes in photos:
        shapes = [
            {"label": NAMES[c], "shape_type": "rectangle", "points": [corners[:2], corners[2:]]}
            for c, *corners in boxes
        ]
        content = {"shapes": shapes, "imagePath": "old.jpg", "imageWidth": w, "imageHeight": h}
        f.text(f"images/{stem}.json", json.dumps(content))


def label_studio(f, photos):
    tasks = []
    for number, (stem, (w, h), _, boxes) in enumerate(photos):
        results = []
        for c, x1, y1, x2, y2 in boxes:
            shares = x1 / w, y1 / h, (x2 - x1) / w, (y2 - y1) / h
            value = {k: 100 * x for k, x in zip(("x", "y", "width", "height"), shares, strict=True)}
            value["rectanglelabels"] = [NAMES[c]]
            results.append({"original_width": w, "original_height": h, "value": value})
        data = {"image": f"/data/upload/1/{uploaded(stem, number)}.jpg"}
        tasks.append({"data": data, "annotations": [{"result": results}]})
    f.text("export.json", json.dumps(tasks))
