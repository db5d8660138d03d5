"""Each format's shapes as boxes, and which image, names and split a file means."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknet_py import DarknetError
from darknet_py.cli.flags import FLAGS
from darknet_py.datasets.formats.table import FORMATS
from darknet_py.datasets.split_names import split_in, splits_of_siblings
from tests.projects.datasets import BOX, Dataset, voc_xml
from tests.support import edit

CVAT_SHAPES = """
<box label="b" xtl="30" ytl="20" xbr="10" ybr="10"><attribute name="x">1</attribute></box>
<box label="b" xtl="10" ytl="20" xbr="30" ybr="30" rotation="90"/>
<polygon label="a" points="40,5;70,10;50,40"/>
<ellipse label="a" cx="20" cy="20" rx="10" ry="5" rotation="90"/>
<mask label="a" rle="1, 2" left="3" top="4" width="5" height="6"/>
<skeleton label="a"><points label="j" points="1,2"/><points label="j" points="9,8"/>
  <points label="j" points="60,40" outside="1"/></skeleton>
<polyline label="lane" points="1,1;9,9"/><tag label="day"/>
"""
CVAT_LABELS = "".join(
    f"<label><name>{name}</name>{more}</label>"
    for name, more in (("b", ""), ("lane", ""), ("a", ""), ("j", "<parent>a</parent>"), ("c", ""))
)


@pytest.fixture
def f():
    return Dataset()


def cvat(body):
    size = "<original_size><width>64</width><height>48</height></original_size>"
    meta = f"<meta><task><labels>{CVAT_LABELS}</labels>{size}</task></meta>"
    return f"<annotations>{meta}{body}</annotations>"


def region(kind, id_=None, **value):
    return {"id": id_, "type": kind, "original_width": 64, "original_height": 48, "value": value}


def test_the_flag_offers_every_format():
    assert set(FLAGS["format"]["choices"]) == set(FORMATS)


def test_cvats_shapes_and_subsets(f):
    subsets = ("Train", "Validation", "Test")
    for subset in subsets:
        f.images(f"images/{subset}/x.jpg", 1, None)
    image = '<image name="x.jpg" subset="{}" width="64" height="48">{}</image>'
    f.text("annotations.xml", cvat("".join(image.format(x, CVAT_SHAPES) for x in subsets)))
    assert f.init() == {"train": (1, 6), "valid": (1, 6), "test": (1, 8), "no_area": (0, 4)}
    assert (f.names, f.listed("valid")) == (["b", "a", "c"], {"images/Validation/x.jpg"})
    assert f.corners("images/Train/x.jpg") == [
        (0, 10, 10, 30, 20), (0, 15, 15, 25, 35), (1, 40, 5, 64, 40), (1, 15, 10, 25, 30),
        (1, 3, 4, 8, 10), (1, 1, 2, 9, 8),
    ]  # fmt: skip


def test_cvats_tracks(f):
    f.images("images/frame_{:06}.PNG", 4, None)
    box = '<box frame="{0}" outside="{1}" xtl="{0}" ytl="2" xbr="20" ybr="30"/>'
    boxes = "".join(box.format(n, int(n == 3)) for n in range(4))
    f.text("annotations.xml", cvat(f'<track id="0" label="a">{boxes}</track>'))
    assert f.init() == {"train": (2, 2), "valid": (1, 1), "unlabelled": (1, 0)}
    assert f.corners("images/frame_000002.PNG") == [(2, 2, 2, 20, 30)]


def test_labelmes_shapes(f):
    shapes = [
        {"label": "b", "shape_type": "rectangle", "points": [[30, 20], [10, 10]]},
        {"label": "b", "shape_type": "circle", "points": [[20, 20], [23, 24]]},
        {"label": "a", "group_id": 1, "points": [[1, 1], [5, 1], [5, 5]]},
        {"label": "a", "group_id": 1, "points": [[20, 20], [25, 20], [25, 28]]},
        {"label": "nose", "shape_type": "point", "points": [[1, 1]]},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[1, 1], [9, 9]]},
    ]
    for name in f.images("photos/{}.jpg", 2, None):
        content = {"shapes": shapes, "imagePath": "..\\old.jpg", "imageData": "A" * 10**6}
        f.text(f"json/{Path(name).stem}.json", json.dumps(content))
    assert f.init() == {
        "train": (1, 3),
        "valid": (1, 3),
        "difficult": (0, 2),
        "no_area": (0, 2),
        "piece": (0, 2),
    }
    assert f.corners("photos/0.jpg") == [
        (1, 10, 10, 30, 20),
        (1, 15, 15, 25, 25),
        (0, 1, 1, 25, 28),
    ]


def test_label_studios_regions_addresses_and_annotators(f):
    box = {"x": 25, "y": 25, "width": 25, "height": 50}
    results = [
        region("rectanglelabels", 1, **box, rectanglelabels=["a"]),
        region("rectanglelabels", 2, **box | {"x": 50}, rotation=90, rectanglelabels=["a"]),
        region("polygonlabels", 3, points=[[0, 0], [50, 25], [25, 50]], polygonlabels=["b"]),
        region("rectangle", 4, **box),
        region("labels", 4, **box, labels=["b"]),
        region("keypointlabels", 5, x=1, y=1, width=1, keypointlabels=["c"]),
        region("choices", 6, choices=["day"]),
    ]
    annotations = [
        {"result": results, "updated_at": "2024-02"},
        {"result": results[:1], "updated_at": "2024-01"},
        {"result": [], "updated_at": "2024-03", "was_cancelled": True},
    ]
    addresses = ["/data/upload/3/0a1b2c3d-my%200.jpg", "/data/local-files/?d=x%5Cmy%201.jpg"]
    addresses.append("https://example.com/my%202.jpg?signature=1")
    tasks = [{"data": {"photo": x}, "annotations": annotations} for x in addresses]
    tasks.append({"data": {"photo": "my 3.jpg"}, "annotations": [], "predictions": annotations})
    f.images("my {}.jpg", 4, None)
    f.text("project-3.json", json.dumps(tasks))
    assert f.init() == {
        "train": (2, 8), "valid": (1, 4), "unlabelled": (1, 0), "no_area": (0, 3),
        "superseded": (0, 3),
    }  # fmt: skip
    expected = [(0, 16, 12, 32, 36), (0, 8, 12, 32, 28), (1, 0, 0, 32, 24), (1, 16, 12, 32, 36)]
    assert [f.corners(f"my {n}.jpg") for n in range(3)] == [expected] * 3


def test_label_studios_short_form(f):
    label = [{"x": 25, "y": 25, "width": 25, "height": 50, "rectanglelabels": ["a"]}]
    f.text(
        "min.json", json.dumps([{"image": x, "label": label} for x in f.images("{}.jpg", 2, None)])
    )
    f.init()
    assert f.corners("0.jpg") == [(0, 16, 12, 32, 36)]


def test_vocs_pixels_count_from_one_and_rotated_boxes_are_bounded(f):
    turned = "<robndbox><cx>20</cx><cy>20</cy><w>20</w><h>10</h><angle>1.570796</angle></robndbox>"
    objects = ("a", (1, 1, 11, 21)), ("a", (0, 0, 0, 0), turned), ("a", (5, 5, 5, 5))
    for name in f.images("{}.jpg", 2, None):
        f.text(name.replace("jpg", "xml"), voc_xml(*objects))
    assert f.init()["no_area"] == (0, 2)
    assert f.corners("0.jpg") == [(0, 0, 0, 10, 20), (0, 15, 10, 25, 30)]


@pytest.mark.parametrize(
    "each",
    [
        {"bbox": [25, 25, -20, -20]},
        {"bbox": [], "segmentation": [[5, 5, 9, 5, 9, 9], [20, 20, 25, 20, 25, 25]]},
        {"bbox": None, "keypoints": [5, 5, 2, 0, 0, 0, 25, 25, 1]},
        {"bbox": [5, 5, 20, 20], "iscrowd": "false", "category_id": 1.0},
    ],
)
def test_cocos_ways_to_give_a_box(f, each):
    f.images("{}.jpg", 2, None)
    f.coco("a.json", [0, 1], **{key: lambda _, x=value: x for key, value in each.items()})
    f.init()
    assert f.corners("1.jpg") == [(0, 5, 5, 25, 25)]


def test_cocos_categories_go_by_number_when_their_ids_are_text(f):
    categories = [{"id": str(n), "name": f"c{n}"} for n in (10, 2, 1)]
    f.coco("a.json", f.images("{}.jpg", 2, None), categories)
    f.init()
    assert f.names == ["c1", "c2", "c10"]


@pytest.mark.parametrize(("crowd", "boxes"), [("keep", 10), ("skip", 5)])
def test_crowd_settles_crowds_and_is_remembered(f, crowd, boxes):
    f.coco("a.json", f.images("{}.jpg", 10, None), iscrowd=lambda n: n % 2)
    ledger = f.init(crowd=crowd)
    assert ledger["train"][1] + ledger["valid"][1] == boxes
    assert f.init() == ledger


def test_a_missing_images_boxes_do_not_go_to_its_namesake(f):
    names = [Path(name).name for name in f.images("train2017/{}.jpg", 6, None)]
    f.coco("annotations/instances_train2017.json", names)
    f.coco("annotations/instances_val2017.json", names[:4])
    assert f.init() == {"train": (5, 5), "valid": (1, 1), "missing": (4, 4)}


def test_thumbnails_and_masks_do_not_stand_in_for_images(f):
    names = [Path(name).name for name in f.images("thumbs/{}.jpg", 6, None)]
    f.images("images/{}.jpg", 5, None)
    f.images("annotations/{}.png", 5, None)
    f.coco("annotations/all.json", names)
    assert f.init()["missing"] == (1, 1)
    assert {Path(x).parent.name for x in f.listed("train") | f.listed("valid")} == {"images"}


def test_namesakes_in_parallel_folders(f):
    for clip in range(3):
        f.images(f"Data/clip{clip}/{{}}.jpg", 1, None)
        f.text(f"Annotations/clip{clip}/0.xml", voc_xml(("a", (1, 1, 11 + clip, 11))))
    f.init()
    assert [f.corners(f"Data/clip{n}/0.jpg")[0][3] for n in range(3)] == [10, 11, 12]


def test_two_formats_for_one_image_need_a_choice(f):
    f.coco("a.json", [f"{stem}.jpg" for stem in f.voc(5, label="orb")])
    with pytest.raises(DarknetError, match="-format coco or -format voc"):
        f.init()
    f.init(format="voc")
    f.init()
    assert f.names == ["orb"]


def test_darknet_labels_for_some_images_do_not_hide_the_others(f):
    f.voc(5)
    f.images("JPEGImages/g{}.jpg", 2)
    for message in ("-names FILE", "5 have only VOC XML"):
        with pytest.raises(DarknetError, match=message):
            f.init()
        f.text("classes.txt", "ball")
    ledger = f.init(format="voc", names=["ball"])
    assert ledger == {"train": (6, 6), "valid": (1, 1)}


def test_a_label_file_in_the_way_is_replaced_only_when_asked(f):
    f.voc(5)
    f.text("JPEGImages/f4.txt", BOX)
    before = f.contents()
    with pytest.raises(DarknetError, match=r"f4\.txt: it differs .* -overwrite"):
        f.init()
    assert f.contents() == before
    f.init(overwrite=True)
    assert f.corners("JPEGImages/f4.jpg") == [(0, 4, 4, 29, 29)]


def test_labels_in_a_folder_where_darknet_does_not_look(f):
    for split in ("train", "val"):
        for name in f.images(f"{split}_images/{{}}.jpg", 3, None):
            f.text(f"{split}_labels/{Path(name).stem}.txt", BOX * (1 + (split == "val")))
    for _ in range(2):
        assert f.init() == {"train": (3, 3), "valid": (3, 6)}


def test_every_image_and_label_of_a_messy_folder_is_counted(f):
    f.images("img/{}.jpg", 5)
    f.images("img/empty{}.jpg", 1, None)
    f.images("other/{}.jpg", 2, None)
    f.images("results/{}.jpg", 1)
    f.text("img/gone.txt", BOX * 3)
    f.text("img/0.txt", BOX + "0 1 2\n")
    for name in ("cut.jpg", "phone.heic"):
        f.text(f"img/{name}", "no picture")
        f.text(f"img/{Path(name).stem}.txt", BOX)
    ledger = f.init()
    assert np.add(ledger.pop("train"), ledger.pop("valid")).tolist() == [6, 5]
    assert ledger == {
        "unlabelled": (2, 0), "unreadable": (2, 2), "output": (1, 0), "missing": (1, 3),
        "faulty": (0, 1),
    }  # fmt: skip


@pytest.mark.parametrize(("choice", "images"), [("empty", 10), ("skip", 3)])
def test_mostly_unlabelled_images_need_a_choice(f, choice, images):
    f.images("img/{}.jpg", 3)
    f.images("img/new{}.jpg", 7, None)
    with pytest.raises(DarknetError, match=r"7 images have no label file.*-unlabelled"):
        f.init()
    ledger = f.init(unlabelled=choice)
    assert ledger["train"][0] + ledger["valid"][0] == images


@pytest.mark.parametrize("decodes", [True, False])
def test_copies_of_valid_and_test_images_do_not_train(f, decodes):
    f.exported("train: train/images\nval: valid/images\nnames: [ball]")
    shutil.copy(f.root / "valid/images/valid0.jpg", f.root / "train/images/train0.jpg")
    shutil.copy(f.root / "test/images/test0.jpg", f.root / "train/images/train1.jpg")
    (f.root / "test/labels/test0.txt").unlink()
    ledger = f.init(decodes=decodes)
    assert (ledger["train"], ledger["valid"], ledger["copy"]) == ((8, 8), (5, 5), (2, 2))


def test_a_copy_in_another_file_format_is_a_copy(f):
    for name in f.images("img/{}.png", 10):
        Image.open(f.root / name).save(f.root / name.replace(".png", "b.bmp"))
        f.text(name.replace(".png", "b.txt"), BOX)
    f.init()
    assert sorted(x[4] for x in f.listed("valid"))[::2] == sorted({x[4] for x in f.listed("valid")})
    assert len(f.listed("valid")) == 4


@pytest.mark.parametrize("kind", ["resaved", "resized", "augmented"])
def test_versions_of_one_picture_are_drawn_together(f, kind):
    for number, name in enumerate(f.images(f"img/{{:02}}_jpg.rf.{'a' * 32}.jpg", 20)):
        image = Image.open(f.root / name)
        other = f"img/{number:02}_jpg.rf.{'b' * 32}" if kind == "augmented" else f"img/{number:02}"
        if kind == "resized":
            image = image.resize((128, 96), Image.Resampling.NEAREST)
        image.rotate(180 * (kind == "augmented")).save(f.root / f"{other}.jpg", quality=90)
        f.text(f"{other}.txt", BOX)
    assert f.init()["valid"] == (8, 8)
    assert {x[:6] for x in f.listed("train")}.isdisjoint(x[:6] for x in f.listed("valid"))


def test_two_pictures_with_one_label_file_are_left_out(f):
    f.images("img/{}.jpg", 6)
    f.images("img/{}.png", 1)
    Image.open(f.root / "img/1.jpg").save(f.root / "img/1.png")
    ledger = f.init(decodes=False)
    assert (ledger["shared_labels"], ledger["train"][0] + ledger["valid"][0]) == ((2, 1), 6)


def test_a_test_image_does_not_train_whatever_the_train_list_says(f):
    names = f.images("img/{}.jpg", 10) + f.images("test/t{}.jpg", 2)
    for split, own in (("train", names), ("val", names[:2]), ("test", names[2:5])):
        f.lines(f"{split}.txt", own, "/content/drive/")
    assert f.init() == {"train": (5, 5), "valid": (2, 2), "test": (5, 5)}


def test_a_folder_of_nothing_but_test_images_is_split_only_when_asked(f):
    f.images("test/{}.jpg", 5)
    with pytest.raises(DarknetError, match="-split random"):
        f.init()
    assert f.init(split="random") == {"train": (4, 4), "valid": (1, 1)}


def test_a_valid_split_that_repeats_train_is_drawn_anew(f):
    f.images("images/{}.jpg", 10)
    f.text("data.yaml", "train: images\nval: images\ntest:\nnames: [ball]")
    assert f.init() == {"train": (8, 8), "valid": (2, 2)}


def test_a_data_file_says_which_lists_count_and_rivals_are_refused(f):
    names = f.images("img/{}.jpg", 10)
    f.lines("train_a.txt", names[:7])
    f.lines("train_b.txt", names[:6])
    f.lines("rest.txt", names[7:])
    with pytest.raises(DarknetError, match="rival train lists"):
        f.init()
    f.text("obj.data", "train = data/train_a.txt\nvalid = data/rest.txt  # a third")
    assert f.init() == {"train": (7, 7), "valid": (3, 3)}


def test_a_copied_dataset_reads_its_own_images(f):
    f.exported(f"path: {f.root.absolute()}\ntrain: train/images\nval: valid/images\nnames: [a]")
    shutil.copytree(f.root, "copy")
    (copy := Dataset("copy")).init()
    assert "train/images/train0.jpg" in copy.listed("train")


def test_another_machines_path_may_end_in_a_folder_of_the_dataset(f):
    f.images("data/train/images/{}.jpg", 3), f.images("data/val/images/v{}.jpg", 2)
    f.text("data.yaml", "path: /Users/me/set/data\ntrain: train/images\nval: val/images\nnc: 1")
    assert f.init() == {"train": (3, 3), "valid": (2, 2)}


def test_images_outside_the_folder(f):
    f.exported("")
    (outer := Dataset("project")).text("a.yaml", "path: ../set\ntrain: train\nval: valid\nnc: 1")
    assert outer.init("a.yaml") == {"train": (10, 10), "valid": (5, 5)}


def test_names_settle_rival_files_but_cannot_reorder_numbered_labels(f):
    f.images("a/{}.jpg", 5)
    f.text("a/classes.txt", "cat\ndog")
    f.text("obj.names", "cat")
    with pytest.raises(DarknetError, match="in another order"):
        f.init(names=["dog", "cat"])
    edit(f.root / "obj.names", "cat", "person")
    f.init(names=["cat", "dog"])
    f.init()
    assert f.names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("siblings", "splits"),
    [
        ("covid_test test_tubes latest contest", ""),
        ("train_images valSet TestImages", "train valid test"),
        ("obj_Train_data test-dev2017 val2017", "train test valid"),
        ("cats_train cats_test", "train test"),
        ("train test test_tubes", "train test"),
    ],
)
def test_which_folders_are_splits(siblings, splits):
    assert list(splits_of_siblings(siblings.split()).values()) == splits.split()


def test_any_split_word_counts_in_a_files_name():
    assert [split_in(x) for x in ("my_test", "instances_val2017", "interval")] == [
        "test",
        "valid",
        None,
    ]


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("{}.txt", [], "JPEGImages/{0}.jpg Annotations/{0}.xml"),
        ("2007_{}.txt", [], "/home/me/my data/JPEGImages/{0}.jpg 5,5,30,30,0 1,1,9,9,0"),
        ("ImageSets/Main/{}.txt", [], "{0}  1"),
        ("{}.txt", [], "Annotations/{0}.xml"),
        ("{}_labels.csv", ["filename,class"], "{0}.jpg,ball\n{0}.jpg,ball"),
        ("{}.CSV", ["id;path"], '7;"JPEGImages\\{0}.jpg"'),
    ],
)
def test_a_list_with_more_columns_gives_the_split(f, name, header, row):
    stems = f.voc(9)
    for split, own in (("train", stems[:4]), ("val", stems[4:7]), ("test", stems[7:])):
        f.lines(name.format(split), [*header, *map(row.format, own)])
    assert f.init() == {"train": (4, 4), "valid": (3, 3), "test": (2, 2)}


@pytest.mark.parametrize("named", ["folder", "list", "annotations"])
def test_a_splits_word_may_be_joined_to_another(f, named):
    for split, count in (("train", 4), ("val", 3), ("test", 2)):
        folder = f"ball{split}" if named == "folder" else "img"
        names = f.images(f"{folder}/{count}_{{}}.jpg", count, None)
        f.coco(f"ball{split}.json" if named == "annotations" else f"{count}.json", names)
        if named == "list":
            f.lines(f"ball{split}.txt", names)
    assert f.init() == {"train": (4, 4), "valid": (3, 3), "test": (2, 2)}


def test_a_splits_word_inside_an_ordinary_word_is_no_split():
    assert splits_of_siblings(["contest", "festival", "restraint", "trains", "latest"]) == {}


@pytest.mark.parametrize("name", ["_background_", "__background__", "Background"])
def test_a_background_category_without_boxes_is_no_class(f, name):
    categories = [{"id": 0, "name": name}, {"id": 1, "name": "ball"}]
    names = f.images("{}.jpg", 4, None)
    f.coco("a.json", names, categories)
    f.init()
    assert (f.names, f.corners("0.jpg")[0][0]) == (["ball"], 0)
    f.coco("a.json", names, categories, category_id=lambda n: n % 2)
    f.init()
    assert f.names == ["ball", name]


def test_a_resaved_copy_of_a_valid_or_test_image_does_not_train(f):
    for split, count in (("train", 4), ("val", 3), ("test", 2)):
        f.images(f"{split}/{split}{{}}.jpg", count)
    # The last has another box, so it may be another frame of the same scene.
    copies = ("val/val0", BOX), ("test/test0", BOX), ("val/val1", "0 0.4 0.5 0.3 0.3")
    for number, (name, label) in enumerate(copies):
        image = Image.open(f.root / f"{name}.jpg").resize((128, 96), Image.Resampling.NEAREST)
        image.save(f.root / f"train/{number}.jpg", quality=90)
        f.text(f"train/{number}.txt", label)
    for _ in range(2):
        assert f.init() == {"train": (5, 5), "valid": (3, 3), "test": (2, 2), "copy": (2, 2)}


def test_cvats_nested_tracks_and_unlabelled_shapes_stop_nothing(f):
    f.images("frame_{:06}.png", 2, None)
    boxes = "".join(f'<box frame="{n}" xtl="1" ytl="1" xbr="9" ybr="9"/>' for n in range(2))
    joint = '<track label="j"><points frame="0" points="2,2"/></track>'
    tracks = f'<track label="a">{boxes}{joint}</track><track label="">{boxes}</track>'
    f.text("annotations.xml", f"<annotations>{tracks}</annotations>")
    assert f.init() == {"train": (1, 1), "valid": (1, 1), "no_class": (0, 2)}


def test_a_yaml_file_may_list_the_images_themselves(f):
    names = f.images("img/{}.jpg", 5)
    f.text("data.yaml", f"train: {names[:3]}\nval: {names[3:]}\nnames: [ball]")
    assert f.init() == {"train": (3, 3), "valid": (2, 2)}


def test_a_dataset_whose_boxes_are_all_left_out_says_why(f):
    f.voc(3, difficult="1")
    with pytest.raises(DarknetError, match=r"no image has a box .* marked as difficult"):
        f.init()


@pytest.mark.parametrize(
    "label", ["val/Labels/{}.txt", "val/label/{}.txt", "labels/valid/{}.txt", "val/Img/{}.jpg.txt"]
)
def test_labels_in_a_place_of_their_own_count_beside_the_usual_ones(f, label):
    f.images("train/images/{}.jpg", 4), f.images("val/Img/{}.jpg", ["usual"])
    for name in f.images("val/Img/v{}.jpg", 2, None):
        f.text(label.format(Path(name).stem), BOX)
    for _ in range(2):
        assert f.init() == {"train": (4, 4), "valid": (3, 3)}


@pytest.mark.parametrize(
    "label", ["runs/detect/exp/labels/{}.txt", "predicted_labels/{}.txt", "labels_v1/{}.txt"]
)
def test_predictions_and_old_versions_do_not_become_labels(f, label):
    for name in f.images("img/{}.jpg", 5) + f.images("new/n{}.jpg", 2, None):
        f.text(label.format(Path(name).stem), BOX)
    assert f.init() == {"train": (4, 4), "valid": (1, 1), "unlabelled": (2, 0)}


@pytest.mark.parametrize("name", ["class.txt", "Class_List.txt", "classnames.txt", "data.yaml"])
def test_names_that_disagree_are_noticed_under_other_file_names(f, name):
    f.images("day/{}.jpg", 3), f.images("night/n{}.jpg", 3)
    f.text(name, "train: .\nnames: [cat, dog]" if name == "data.yaml" else "cat\ndog")
    f.text("night/classes.txt", "dog")
    with pytest.raises(DarknetError, match="number the classes differently"):
        f.init()


@pytest.mark.parametrize("elsewhere", ["test", "unsorted", "valid"])
@pytest.mark.parametrize("neighbours", [0, 6])
def test_a_missing_coco_image_is_not_its_namesake_in_another_folder(f, elsewhere, neighbours):
    f.images("photos/{}.jpg", 9, None)
    f.images(elsewhere + "/{}.jpg", range(9, 10 + neighbours), None)
    f.coco("boxes.json", [f"{n}.jpg" for n in range(10)])
    assert f.init()["missing"] == (1, 1)
    assert not (f.root / elsewhere / "9.txt").exists()


def test_a_coco_file_without_its_images_takes_none_of_another_split(f):
    f.images("train/{}.jpg", 10, None)
    f.coco("train.json", [f"{n}.jpg" for n in range(9)])
    f.coco("val.json", [f"{n}.jpg" for n in range(9, 13)])
    assert f.init()["missing"] == (4, 4)


def test_coco_images_may_lie_in_several_folders_if_their_sizes_agree(f):
    names = f.images("day/d{}.jpg", 8, None) + f.images("night/n{}.jpg", 4, None)
    bare = [Path(name).name for name in names]
    f.coco("train.json", bare[1:-1])
    f.coco("val.json", [bare[0], bare[-1]])
    Image.new("RGB", (30, 30)).save(f.root / "night/n0.jpg")
    ledger = f.init()
    assert (ledger["train"], ledger["valid"], ledger["missing"]) == ((9, 9), (2, 2), (1, 1))


@pytest.mark.parametrize("unlabelled", [None, "empty"])
@pytest.mark.parametrize(
    ("name", "more"), [("image_info_test-dev2017.json", {}), ("test.json", {"annotations": []})]
)
def test_a_coco_test_file_without_annotations_keeps_its_images_out(f, name, more, unlabelled):
    names = f.images("img/{}.jpg", 14, None)
    f.coco("instances_train.json", names[:10])
    images = [{"id": n, "file_name": Path(x).name} for n, x in enumerate(names[10:])]
    f.text(name, json.dumps({"images": images, "categories": [{"id": 1, "name": "ball"}], **more}))
    ledger = f.init(unlabelled=unlabelled)
    assert ledger == {"train": (8, 8), "valid": (2, 2), "test": (4, 0)}
    assert f.init() == ledger


def test_vocs_lists_for_one_class_give_the_split_on_their_own(f):
    stems = f.voc(10)
    splits = {"train": stems[:5], "val": stems[5:8], "trainval": stems[:8], "test": stems[8:]}
    for label in ("cat", "train"):
        for split, own in splits.items():
            lines = [f"{stem} {1 if n % 2 else -1:2}" for n, stem in enumerate(own)]
            f.lines(f"ImageSets/Main/{label}_{split}.txt", lines)
    assert f.init() == {"train": (5, 5), "valid": (3, 3), "test": (2, 2)}
    assert f.listed("valid") == {f"JPEGImages/{stem}.jpg" for stem in splits["val"]}


def test_each_video_of_a_cvat_project_has_its_own_size(f):
    tasks = tracks = ""
    for task, scale in enumerate((1, 2)):
        f.images("images/default/frame_{:06}.PNG", [task], None)
        size = f"<width>{64 * scale}</width><height>{48 * scale}</height>"
        tasks += f"<task><id>{task}</id><original_size>{size}</original_size></task>"
        box = f'<box frame="{task}" xtl="0" ytl="0" xbr="{10 * scale}" ybr="{20 * scale}"/>'
        tracks += f'<track label="a" task_id="{task}" subset="default">{box}</track>'
    meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
    f.text("annotations.xml", f"<annotations>{meta}{tracks}</annotations>")
    f.init()
    assert f.corners("images/default/frame_000001.PNG") == [(0, 0, 0, 10, 20)]


def test_frames_that_are_numbered_from_1_are_refused_but_a_missing_first_one_is_not(f):
    f.images("frame_{:06}.PNG", [1, 2, 3], None)
    boxes = "".join(f'<box frame="{n}" xtl="0" ytl="0" xbr="9" ybr="9"/>' for n in range(3))
    f.text("annotations.xml", f'<annotations><track label="a">{boxes}</track></annotations>')
    with pytest.raises(DarknetError, match="-start_number 0"):
        f.init()
    (f.root / "frame_000003.PNG").unlink()
    assert f.init()["missing"] == (1, 1)
    assert f.corners("frame_000002.PNG") == [(0, 0, 0, 9, 9)]


@pytest.mark.parametrize("other", ["test.txt", "lists/test.txt"])
def test_data_files_that_validate_on_different_lists_are_rivals(f, other):
    names = f.images("img/{}.jpg", 10)
    for name, own in (("train.txt", names[:5]), ("valid.txt", names[5:8]), (other, names[8:])):
        f.lines(name, own)
    f.text("a.data", "train = train.txt\nvalid = valid.txt")
    f.text("b.data", f"train = train.txt\nvalid = {other}")
    with pytest.raises(DarknetError, match=r"rival valid lists, valid\.txt and test\.txt.*-split"):
        f.init()
    (f.root / "b.data").unlink()
    assert f.init() == {"train": (5, 5), "valid": (3, 3), "test": (2, 2)}


def test_two_label_files_that_differ_stop_init(f):
    f.images("images/{}.jpg", 3)
    f.text("images/1.txt", BOX * 2)
    with pytest.raises(DarknetError, match=r"images.1\.txt: it and .*labels.1\.txt"):
        f.init()


def test_rows_with_a_confidence_before_the_box_make_no_project(f):
    f.images("{}.jpg", 3, "0 0.9 0.5 0.5 0.2 0.2")
    with pytest.raises(DarknetError, match="the second seems to be a confidence"):
        f.init()


def test_xml_in_a_windows_code_page_is_not_utf8(f):
    f.voc(3)
    (f.root / "Annotations/f0.xml").write_bytes(voc_xml(("café", (1, 1, 9, 9))).encode("cp1252"))
    with pytest.raises(DarknetError, match=r"f0\.xml:1: this is not UTF-8"):
        f.init()


def test_a_name_with_a_date_is_not_taken_for_an_upload_of_an_annotated_image(f):
    names = f.images("{}.jpg", 3, None)
    f.coco("a.json", [*names, "20240131-0.jpg"], bbox=lambda n: [5, 5, 20, 20 + n])
    assert f.init()["missing"] == (1, 1)
    assert f.corners("0.jpg") == [(0, 5, 5, 25, 25)]
