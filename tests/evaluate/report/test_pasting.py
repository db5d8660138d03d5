import ast
import re
import shlex

from hypothesis import given
from hypothesis import strategies as st

from darknet_py.cfg.class_filter import class_ids, typed_classes
from darknet_py.evaluate.report.pasting import pasteable
from tests.evaluate.report.scenes import A, B, scored


def test_a_class_with_few_truths_keeps_the_default():
    cats, dogs = ([(A, 0)], [(A, 0, 0.8), (B, 0, 0.36)]), ([(B, 1)], [(B, 1, 0.9)])
    assert scored(*[dogs] * 9).class_thresholds is None
    forms = scored(*[cats] * 10, *[dogs] * 9).class_thresholds
    assert forms == ("-thresh 0.25,cat=0.58", 'conf={"cat": 0.58}')


@given(st.lists(st.text("a01 ,='\"$`%\\\n猫(", max_size=3), min_size=1, max_size=4))
def test_both_forms_name_each_class_and_no_other(names):
    flag, argument = pasteable(dict.fromkeys(range(len(names)), 0.5), names)
    assert not set(flag) & set("$`%\\\n")
    [_, value] = shlex.split(flag)
    typed = [word.removesuffix("=0.50") for word in value.split(",")[1:]]
    for keys in (typed_classes(typed, names), ast.literal_eval(argument.removeprefix("conf="))):
        assert [class_ids(key, names) for key in keys] == [{c} for c in range(len(names))]


def test_map_prints_the_flag(darknet, project, monkeypatch):
    monkeypatch.setattr("darknet_py.evaluate.report.score.FEWEST_TRUTHS", 1)
    out = darknet("detector map net.data net.cfg start.weights -iou_thresh .1").out
    assert re.search(r"\n best for each class: -thresh 0\.25(,\w+=0\.\d\d)+\n", out)
