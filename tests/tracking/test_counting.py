import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError
from darknet_py.tracking.counting import TrackCounter
from darknet_py.tracking.lines import Line, parse_lines
from darknet_py.tracking.trail import Box

FRAME = 320, 240
LEVEL, UPRIGHT = Line(0, 100, 200, 100), Line(100, 0, 100, 200)


def counted(centres, line=LEVEL):
    counter = TrackCounter([line])
    for x, y in centres:
        counter.add_frame({1: (Box(x, y, 20, 40), {"cat": 0.9})}, FRAME)
    return counter.counts()


def crossings(centres, line=LEVEL):
    return {way: counts["cat"] for way, counts in counted(centres, line).crossings[0].items()}


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (LEVEL, {"up": 0, "down": 1}),
        (UPRIGHT, {"left": 1, "right": 0}),
        (Line(0, 20, 200, 180), {"up": 0, "down": 1}),
        (Line(20, 0, 180, 200), {"left": 1, "right": 0}),
    ],
)
def test_directions_are_those_of_the_screen(line, expected, is_reversed):
    line = Line(*line[2:], *line[:2]) if is_reversed else line
    assert crossings([(150 - n, 50 + n) for n in range(0, 101, 10)], line) == expected


def test_a_box_that_trembles_on_the_line_crosses_once():
    heights = [60, *[97, 103, 100] * 10, 140]
    assert crossings([(50, y) for y in heights]) == {"up": 0, "down": 1}
    assert crossings([(50, y) for y in [*heights[:-1], 60]]) == {"up": 0, "down": 0}


def test_walking_round_the_end_is_no_crossing():
    assert crossings([(190, 60), (230, 90), (230, 110), (190, 140)]) == {"up": 0, "down": 0}


@given(st.lists(st.integers(0, 200), min_size=1, max_size=30), st.sampled_from([0, 200]))
def test_crossings_add_up_to_where_the_object_ends(heights, end):
    found = crossings([(50, y) for y in (0, *heights, end)])
    assert found["down"] - found["up"] == end // 200


def walked(line, centres, missed=(), least_seen=0.5):
    """The crossings of a 60x100 object, whose box is cut off at the edge and then lost."""
    counter = TrackCounter([Line(*line)])
    for number, centre in enumerate(centres):
        low, high = (np.add(centre, half).clip(0, FRAME) for half in ((-30, -50), (30, 50)))
        is_seen = np.prod(high - low) >= least_seen * 6000 and number not in missed
        box = Box(*np.r_[(low + high) / 2, high - low].tolist())
        counter.add_frame({1: (box, {"cat": 0.9})} if is_seen else {}, FRAME)
    return {way: x["cat"] for way, x in counter.counts().crossings[0].items() if x}


@given(
    place=st.integers(1, 239),
    speed=st.integers(1, 30),
    drift=st.floats(-0.4, 0.4),
    least_seen=st.floats(0.1, 0.9),
    way=st.sampled_from(["left", "right", "up", "down"]),
)
def test_a_line_counts_wherever_it_lies(place, speed, drift, least_seen, way):
    steps = np.arange(-250, 251, speed)[:: 1 if way in ("right", "down") else -1]
    if way in ("up", "down"):
        line, centres = (0, place, 320, place), [(160 + drift * n, 120 + n) for n in steps]
    else:
        x = place * 4 / 3
        line, centres = (x, 0, x, 240), [(160 + n, 120 + drift * n) for n in steps]
    assert walked(line, centres, least_seen=least_seen) == {way: 1}


def test_only_those_who_pass_a_door_at_the_edge_count():
    door, out = (5, 0, 5, 240), [(x, 120) for x in range(150, -60, -5)]
    assert walked(door, out + out[::-1]) == {"left": 1, "right": 1}
    assert walked(door, out, missed={23, 25, 27}) == {"left": 1}
    # To the door, a wait during which the detector flickers, and back.
    near = out[:25]
    assert walked(door, near + near[-1:] * 40 + near[::-1], missed={45, 50, 51}) == {}
    assert walked(door, near[::-1]) == {}  # there from the video's start
    assert walked(door, [(30, y) for y in range(-60, 300, 5)], missed={30}) == {}
    assert walked((5, 0, 5, 60), out) == {}  # past its end


def test_a_flicker_is_not_counted():
    assert counted([(50, 60), (50, 140)]).summary() == [
        "Counted: none",
        "Crossed line 1 up: none",
        "Crossed line 1 down: none",
    ]


def test_an_object_and_its_crossings_go_to_its_likeliest_class():
    counter = TrackCounter([LEVEL])
    for y in (60, 140, 150):
        counter.add_frame({1: (Box(50, y, 20, 40), {"truck": 0.3})}, FRAME)
    before = counter.counts()
    for _ in range(2):
        counter.add_frame({1: (Box(50, 160, 20, 40), {"car": 0.9, "truck": 0.3})}, FRAME)
    counter.end(1)
    assert before.objects == {"truck": 1}
    assert counter.counts().to_dict() == {
        "objects": {"car": 1},
        "crossings": [{"line": [0, 100, 200, 100], "up": {}, "down": {"car": 1}}],
    }


@pytest.mark.parametrize("text", ["", "1,2,3", "1,2,3,4,5", "a,b,c,d", "0,0,nan,5", "0,0,inf,5", 7])
def test_a_line_is_four_numbers(text):
    with pytest.raises(DarknetError, match="four numbers"):
        Line.parse(text)


@pytest.mark.parametrize("given", [(0, 100, 200, 100), "0,100,200,100", np.array(LEVEL)])
def test_one_line_needs_no_list_around_it(given):
    assert parse_lines(given) == parse_lines([given]) == [LEVEL]


def test_a_line_that_nothing_could_cross_is_refused():
    with pytest.raises(DarknetError, match="in pixels"):
        Line.parse("0, 0.5, 1, 0.5")
    Line.parse("-50,100,900,100").require_inside(320, 240)
    for line in ("0,300,320,300", "400,100,500,100", "300,-90,400,10", "0,0,320,0"):
        with pytest.raises(DarknetError, match="320x240"):
            Line.parse(line).require_inside(320, 240)
