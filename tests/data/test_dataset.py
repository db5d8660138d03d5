from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from darknet_py import DarknetError, DarknetWarning
from darknet_py.data.dataset import load_dataset
from darknet_py.data.label_rows import ExtraColumns, parse_line
from darknet_py.data.labels import read_labels
from darknet_py.data.lists import find_label

GOOD = "1 0.5 0.25 0.2 0.1\n"


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return Path(path)


def make_project(labels, folder="images"):
    Path(folder).mkdir(parents=True)
    for number, label in enumerate(labels):
        cv2.imencode(".png", np.zeros((4, 4), np.uint8))[1].tofile(f"{folder}/{number}.png")
        if label is not None:
            write(f"{folder}/{number}.txt", label)
    return write("train.txt", "".join(f"{folder}/{n}.png\n" for n in range(len(labels))))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\r\n1 0.5 0.25 0.2 0.1 \t\r\n\r\n",
        "1.0\t.5\t.25\t.2\t.1",
        "1,0.5,0.25,0.2,0.1",
        "1, 0.5, 0.25, 0.2, 0.1",
        "1 5e-1 2.5E-01 0.2 0.1",
        "1 0.5 0.25 -0.2 -0.1",
        "1 0.4 0.2 0.6 0.25 0.5 0.3",
        "1 0.5 0.2 0.6 0.25 0.5 0.3 0.4 0.25",
        "1 0.5 0.25 0.2 0.1 0.9 0.9 2 0 0 0",
        "1 0.5 0.25 0.2 0.1 0.45 0.25 1.0 0 0 0",
    ],
)
def test_a_label_as_people_save_it(text):
    labels = read_labels(write("a.txt", text), classes=2)
    assert labels.truths.tolist() == [pytest.approx([0.5, 0.25, 0.2, 0.1, 1])]
    assert labels.errors == labels.doubtful == []


@pytest.mark.parametrize("count", [2, 3, 4])
def test_several_boxes_on_one_line(count):
    one_line = read_labels(write("a.txt", GOOD.replace("\n", " ") * count), classes=2)
    assert np.array_equal(one_line.truths, read_labels(write("b.txt", GOOD * count), 2).truths)


@given(st.lists(st.tuples(*[st.integers(1, 99)] * 2), min_size=3, max_size=12), st.booleans())
def test_a_polygon_is_its_bounding_box(percentages, touches_corner):
    points = np.array(percentages + [(100, 100)] * touches_corner) / 100
    [row] = parse_line(f"0 {' '.join(map(str, points.ravel()))}", 1, ExtraColumns(), Path("a.txt"))
    low, high = points.min(axis=0), points.max(axis=0)
    assert row == pytest.approx([*(low + high) / 2, *(high - low), 0])


def test_keypoints_without_flags_are_known_by_the_datasets_yaml():
    write("set/pose.yaml", "kpt_shape: [2, 2]")
    labels = read_labels(write("set/labels/train/a.txt", "1 .5 .25 .2 .1 .5 .2 .6 .3"), classes=2)
    assert labels.truths.tolist() == [pytest.approx([0.5, 0.25, 0.2, 0.1, 1])]


def test_a_list_whose_images_are_in_both_places_says_which_it_takes():
    make_project([GOOD])
    write("other/images/0.png")
    with pytest.warns(DarknetWarning, match="1 of its images, .* from the working directory"):
        dataset = load_dataset(write("other/list.txt", "images/0.png"), classes=2)
    assert len(dataset.all_truths) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 320 240 50 60", "in pixels"),
        ("2 0.5 0.5 0.1 0.1", "class 2 is outside 0 to 1"),
        ("0.5 0.5 0.1 0.1 1", "class comes first"),
        ("1 0.1 0.1 0.2 0.1 0.2 0.2 0.3", "neither boxes"),
        ("1 10 10 20 10 20 20", "in pixels"),
        ("1 0,5 0,5 0,1 0,1", "decimal commas"),
        ("cat 0.5 0.5 0.1 0.1", "'cat' is not a number"),
        ("1 nan 0.5 0.1 0.1", "'nan' is not a number"),
        ("1 0.5 0.5", "too few"),
        ("1 0.5 0.5 0.6 0.1 -0.7", "if it is an angle"),
        ("1 0.5 0.5 0.6 0.1 37.5", "if it is an angle"),
    ],
)
def test_a_wrong_format_in_many_files_stops_with_file_and_line(line, message):
    with pytest.raises(DarknetError, match=f"0.txt:2: .*{message}"):
        load_dataset(make_project([GOOD + line] * 3), classes=2)


def test_rare_faults_make_one_summary_and_are_listed_once():
    source = make_project([GOOD + "x\n", "0 .5 .5 0 0", None, "", *[GOOD] * 60])
    Path("images/9.png").unlink()
    for _ in range(2):
        with pytest.warns(DarknetWarning, match="images: 1 .* empty: 1 .* labels: 2") as caught:
            dataset = load_dataset(source, classes=2)
    assert len(caught) == 1
    assert [len(dataset.truths(i)) for i in range(5)] == [1, 1, 0, 0, 1]
    assert Path("bad.list").read_text().split() == [
        str(Path("images", n)) for n in ("9.png", "2.txt")
    ]
    assert len(Path("bad_label.list").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("\n", "there is no image in it"),
        (
            "/content/drive/a.jpg\nC:\\data\\b.jpg",
            r"(?s)none of its 2 images.*content.drive.a\.jpg",
        ),
        ("images/0.png", "no image has a label file, such as images.0.txt"),
    ],
)
def test_a_useless_list_is_refused(listed, message):
    make_project([None])
    with pytest.raises(DarknetError, match=message):
        load_dataset(write("train.txt", listed), classes=2)


def test_lists_with_backslashes_from_another_folder_or_as_a_folder():
    make_project([GOOD], folder="set/mes photos é")
    listed = load_dataset(write("set/list.txt", "mes photos é\\0.png\r\n"), classes=2)
    assert list(listed.images) == list(load_dataset(Path("set/mes photos é"), classes=2).images)


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("obj/x.jpg.14.JPG", "obj/x.jpg.14.txt"),
        ("obj/raw_images.webp", "obj/raw_images.txt"),
        ("coco/images/val2017/1.jpg", "coco/labels/val2017/1.txt"),
        ("VOC/JPEGImages/1.jpg", "VOC/labels/1.txt"),
        ("images/1.tif", "labels/1.txt"),
        ("images/set/images/train/1.png", "images/set/labels/train/1.txt"),
    ],
)
def test_where_a_label_may_lie(image, label):
    write(label)
    assert find_label(Path(image)) == Path(label)
    assert find_label(Path(image).absolute()) == Path(label).absolute()


@pytest.mark.filterwarnings("ignore:.*sixth number")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.binary() | st.text("01.5e-, \n").map(str.encode))
def test_any_bytes_give_valid_truths_and_explained_lines(data):
    Path("any.txt").write_bytes(data)
    truths = read_labels(Path("any.txt"), classes=2).truths
    assert truths.shape[1] == 5
    assert np.isfinite(truths).all()
    assert set(truths[:, 4]) <= {0, 1}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["keypoints", "polygon", "corners"])
def test_a_folders_labels_tell_keypoints_without_flags_from_polygons(kind, seed, recwarn):
    random, labels, boxes = np.random.default_rng(seed), [], []
    for _ in range(8):
        centre, size = random.uniform(0.3, 0.6, 2), random.uniform(0.05, 0.3, 2)
        corners = centre + size * [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]]
        inside = centre + size * random.uniform(-0.5, 0.5, (5, 2))
        rows = {"keypoints": [centre, size, *inside], "polygon": [*inside, *corners]}
        labels.append(" ".join(map(str, [0, *np.ravel(rows.get(kind, corners))])))
        boxes.append([*centre, *size, 0])
    assert load_dataset(make_project(labels), 1).all_truths == pytest.approx(np.array(boxes))
    assert ["5 keypoints" in str(x.message) for x in recwarn] == [True] * (kind == "keypoints")


@pytest.mark.parametrize("sixth", ["0.98", "0.4", "1", "90", "-1"])
def test_a_sixth_number_is_ignored_with_one_word_for_the_folder(sixth, recwarn):
    source = make_project([f"1 0.5 0.25 0.2 0.1 {sixth}"] * 3)
    assert load_dataset(source, 2).all_truths == pytest.approx(
        np.tile([0.5, 0.25, 0.2, 0.1, 1], (3, 1))
    )
    assert ["angle" in str(one.message) for one in recwarn] == [True]


@pytest.mark.parametrize("second", ["0.9", "87", "3"])
def test_a_confidence_before_the_box_is_refused(second):
    source = make_project([f"1 {second} 0.5 0.4 0.2 0.1", "1 0.5 0.5 0.4 0.2 0.1"])
    with pytest.raises(DarknetError, match=r"0\.txt:1: .* the second seems to be a confidence"):
        load_dataset(source, 2)


def test_two_label_files_of_one_image_must_agree():
    source = make_project(["0 0.5 0.5 0.2 0.2\n1 0.3 0.3 0.1 0.1"])
    write("labels/0.txt", "1 .30001 .3 .1 .1\r\n0 .5 .5 .2 .2\r\n")
    assert len(load_dataset(source, 2).all_truths) == 2
    write("labels/0.txt", "")
    with pytest.raises(DarknetError, match=r"images.0\.txt: it and labels.0\.txt both label"):
        load_dataset(source, 2)


def test_a_label_files_suffix_may_be_in_capitals():
    source = make_project([GOOD, None])
    write("images/1.TXT", GOOD)
    assert len(load_dataset(source, classes=2).all_truths) == 2
