import os
import shlex
import signal
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from darknet_py import DarknetError, DarknetWarning
from darknet_py.cli.flags import FLAGS, takes_value
from darknet_py.cli.main import main
from darknet_py.cli.parser import command_line, parse_arguments, resume_command
from darknet_py.cli.registry import COMMANDS
from darknet_py.cli.tokens import tokenize
from darknet_py.projects.shapes import write_project
from tests.support import finish, start


def parse(line):
    return parse_arguments(line.split())[1]


def test_flags_stand_anywhere_with_one_dash_or_two():
    arguments = parse("-i 1 detector test -dont_show a.data --thresh .5 b.cfg c -hier .5 d.jpg")
    assert (arguments.device, arguments.dont_show) == ("cuda:1", True)
    assert arguments.thresh.default == 0.5
    assert [str(arguments.cfg), *arguments.images] == ["b.cfg", "d.jpg"]


def meaning(line):
    return {**vars(parse(line)), "words": None}


@pytest.mark.parametrize(
    "line",
    [
        "detector -map -dont_show -clear train a b c",
        "-map -dont_show detector train a -clear b c",
        "detector train a b c --map -dont-show --clear",
        "detector train a b c -mAP -dontshow -clear=1",
        "detector -clear 1 train a b -map 1 c -noshow true",
        "detector train a b c - -map -dont_show -clear -",
        "detector train a b c - map - dont_show -clear",
        "detector train a b c \u2013map \u2014dont_show -clear",
    ],
)
def test_spellings_of_one_line(line):
    assert meaning(line) == meaning("detector train a b c -map -dont_show -clear")


def test_every_flag_has_its_own_spellings():
    for flag in FLAGS:
        for spelling in (flag, flag.replace("_", "-"), flag.replace("_", ""), flag.lower()):
            assert [token.flag for token in tokenize([f"-{spelling}", f"--{spelling}"])] == [
                flag
            ] * 2


def test_a_script_saved_on_windows():
    assert parse_arguments(["detector", "train", "a", "b", "-map\r"])[1].map


def test_a_number_after_a_switch_is_an_argument_where_one_is_needed():
    assert parse("partial a b c -overwrite 29").layers == 29
    assert parse("partial a b c -overwrite 1 29").layers == 29
    Path("1").touch()
    assert parse("detect a b -dont_show 1").images == ["1"]


@pytest.mark.parametrize(
    ("flags", "device"),
    [
        ("", "auto"),
        ("-i -1", "cpu"),
        ("-gpus 0,1 -i 0", "cuda:0,cuda:1"),
        ("-gpu 1", "cuda:1"),
        ("-nogpu -i 0", "cpu"),
        ("-device mps -i 0", "mps"),
    ],
)
def test_which_flag_chooses_the_device(flags, device):
    assert parse(f"detector train a b {flags}").device == device


@pytest.mark.parametrize("has_driver", [False, True])
@pytest.mark.parametrize("flag", ["-i", "-gpus"])
def test_darknets_gpu_flags_fall_back_to_the_cpu(project, capsys, monkeypatch, flag, has_driver):
    monkeypatch.setattr("darknet_py.cli.main.may_have_gpu", lambda: has_driver)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    line = ["detect", "net.cfg", "start.weights", "image.png"]
    assert main([*line, flag, "0"]) == 0
    assert f"{flag} is ignored and this runs on the CPU" in capsys.readouterr().err
    assert main([*line, "-device", "cuda"]) == 1


@pytest.mark.parametrize(
    "line",
    [
        "detector train a b old -map -clear 1 -thresh .5",
        "detector -map -clear train a b -thresh .5",
        "--clear=1 detector -map train a - b -thresh .5 old",
    ],
)
def test_the_resume_command_has_the_new_weights_and_does_not_clear(line):
    expected = command_line(*shlex.split("detector train a b 'new one' -map -thresh .5"))
    assert resume_command(line.split(), Path("new one")) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detect start.weights net.cfg image.png", "weights file, where the cfg belongs"),
        ("detector map net.data start.weights net.cfg", "weights file, where the cfg belongs"),
        ("detector test net.cfg start.weights image.png", "the order is DATA CFG WEIGHTS"),
        ("detect net.data net.cfg start.weights", "net.data stands as CFG"),
    ],
)
def test_files_in_the_wrong_order(darknet, project, line, message):
    error = darknet(line, status=1).err
    assert message in error
    assert "UTF-8" not in error


def test_main_leaves_the_process_as_it_found_it(darknet, project, monkeypatch):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return dict(os.environ), sys.stdout.errors, warnings.showwarning, handlers

    monkeypatch.delenv("OPENCV_LOG_LEVEL", raising=False)
    before = state()
    darknet("ops net.cfg")
    darknet("ops gone.cfg", status=1)
    assert state() == before


WORDS = st.one_of(
    st.sampled_from([f"-{flag}" for flag in FLAGS]),
    st.sampled_from([f"-{flag}=" for flag in FLAGS if takes_value(flag)]).flatmap(
        lambda flag: st.text("-01.,ea", max_size=3).map(flag.__add__)
    ),
    st.sampled_from(["-", "--", "", "0", "1", "-1", "nan", "a.json", "9" * 5000, "%s", "\udc80"]),
    st.text(max_size=4).filter(lambda word: "h" not in word.lower()),  # -h exits
)


@settings(max_examples=150)
@given(st.sampled_from(list(COMMANDS)), st.lists(WORDS, max_size=7), st.randoms())
def test_any_words_give_arguments_or_our_own_error(name, words, random):
    line = [*name.split(), *"abcd"[: len(COMMANDS[name].arguments.split())]]
    for word in words:
        line.insert(random.randint(0, len(line)), word)
    with warnings.catch_warnings(), suppress(DarknetError):
        warnings.simplefilter("ignore", DarknetWarning)
        command, arguments = parse_arguments(line)
        assert getattr(arguments, command.arguments.split()[0].strip("."))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_example_in_the_help_parses(name):
    arguments = parse(f"{name} {COMMANDS[name].example.partition('<')[0]}")
    assert getattr(arguments, COMMANDS[name].arguments.split()[0].strip("."))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detector tran a b", "did you mean 'detector train'"),
        ("detector draw a b c", "'detector draw' is not supported"),
        ("detect a b -tresh .5", "unknown flag -tresh; did you mean -thresh"),
        ("detect a b -ext", "unknown flag -ext"),
        ("detect a b -thresh 25", "a number from 0 to 1"),
        ("detector demo a b c -http_post_host x", "-http_post_host is not supported"),
        ("detector map a b", "required: WEIGHTS"),
        ("detector map a b c -points 1", "at least 2"),
        ("train a b", "did you mean 'detector train'"),
        ("-i 0 detector", "the command is missing"),
        ("detect a b -out -dont_show", "-out needs a value"),
        ("detect a b -thresh=--", "-thresh needs a value"),
        ("detector map a b 1000.weights 2000.weights", "'2000.weights' is one too many"),
        ("detector demo a b c -", "cannot be read from standard input"),
        ("average a b c -overwrite 0", "does not turn it off"),
    ],
)
def test_mistakes_are_explained(line, message):
    with pytest.raises(DarknetError, match=message):
        parse(line)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("-chart old.png", "-chart is not supported"),
        ("-ext_output", "does nothing in 'detector"),
        ("-map 0", "'0' does not turn it off"),
        ("c clear", "'clear' is ignored; did you mean -clear"),
    ],
)
def test_a_word_that_has_no_effect_says_so(flag, message):
    with pytest.warns(DarknetWarning, match=message):
        assert parse(f"detector train a b {flag} -map").map


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "detector train -help",
        "--version",
        "partial net.cfg start.weights x 3",
        "check net.data net.cfg",
        "init shapes -quick",
        "detect net.cfg start.weights image.png -nogpu",
    ],
)
def test_commands_that_need_no_torch_do_not_import_it(project, line):
    write_project(project / "shapes", train_images=2, valid_images=1)
    result = finish(start(line, "-X", "importtime"))
    assert result.out
    assert " torch" not in result.err


def test_a_server_without_libgl_gets_one_line_with_the_fix(project):
    (project / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object')")
    [line] = finish(start("check net.data net.cfg"), status=1).err.splitlines()
    assert "opencv-python-headless" in line
