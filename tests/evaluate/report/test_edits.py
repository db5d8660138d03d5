from pathlib import Path

import pytest

from darknet_py.data.labels import read_labels
from tests.evaluate.report.scenes import HALF_OFF_A, A, B, C, scored
from tests.evaluate.report.test_suspects import CLEAN, FOUND

B_LINE = "1 .7 .7 .2 .2"


def score_of(text):
    Path("image20.txt").write_bytes(text.encode())
    truths = read_labels(Path("image20.txt"), 3).truths
    return scored(*CLEAN, ([(row[:4], row[4]) for row in truths], FOUND))


@pytest.mark.parametrize(
    ("text", "action", "line", "new"),
    [
        (B_LINE, "add", None, "0 0.200000 0.200000 0.200000 0.200000"),
        (f"\ufeff\r\nfaulty\r\n{B_LINE}\r\n2.0,.2,.2,.2,.2", "replace", 4, "0,.2,.2,.2,.2"),
        (f"2 .1 .1 .3 .1 .3 .3 .1 .3\n{B_LINE}", "replace", 1, "0 .1 .1 .3 .1 .3 .3 .1 .3"),
        (f"{B_LINE}\n0 .3 .2 .2 .2", "replace", 2, "0 0.200000 0.200000 0.200000 0.200000"),
        (f"0 .2 .2 .2 .2\n{B_LINE}\n0 0.2 0.2 0.2 0.2", "remove", 3, None),
        (
            f"0 .2 .2 .2 .2\n{B_LINE} {B_LINE}",
            "replace",
            2,
            "1 0.700000 0.700000 0.200000 0.200000",
        ),
    ],
)
def test_making_the_edit_settles_the_suspect(text, action, line, new):
    [suspect], lines = score_of(text).suspects, text.splitlines()
    old = line and lines[line - 1]
    assert suspect["edit"] == {
        "action": action, "file": "image20.txt", "line": line, "old": old, "new": new,
    }  # fmt: skip
    lines[slice(line - 1, line) if line else slice(0)] = [new or ""]
    assert not score_of("\n".join(lines)).suspects


def test_a_new_label_file_belongs_with_the_others():
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    [suspect] = scored(*CLEAN, ([], FOUND[:1]), file="images/{}.png").suspects
    assert (suspect["label_file"], Path(suspect["edit"]["file"])) == (None, Path("labels/20.txt"))


def test_no_line_is_named_in_a_file_that_has_changed():
    score = scored(*CLEAN, ([(HALF_OFF_A, 0), (B, 1)], FOUND))
    Path("image20.txt").write_text("\n".join(" ".join(map(str, [0, *box])) for box in (A, C)))
    [suspect] = score.suspects
    assert suspect["edit"]["line"] is None and suspect["edit"]["old"].startswith("0 0.300000 ")
