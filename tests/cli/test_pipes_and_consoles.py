"""What a command keeps when its pipe or its console goes, and what Windows does otherwise."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from darknet_py.weights.format import read_seen
from tests.support import finish, start, start_python

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows' consoles")
FILES = "net.data net.cfg start.weights"

# Runs a command. Once the file `now` exists, its console gets the event, as from Windows.
WITH_CONSOLE_EVENT = """
import ctypes, sys, threading, time
from pathlib import Path
from darknet_py.cli.main import main

def send():
    while not Path("now").exists():
        time.sleep(0.05)
    ctypes.windll.kernelbase.CtrlRoutine({"break": 1, "close": 2}[sys.argv[1]])

threading.Thread(target=send, daemon=True).start()
sys.exit(main(sys.argv[2:]))
"""


def stopped_by(event, line, first_output):
    process = start_python(
        "-c", WITH_CONSOLE_EVENT, event, *line.split(), creationflags=subprocess.CREATE_NO_WINDOW
    )
    next(text for text in process.stdout if first_output in text)
    Path("now").touch()
    return process


@windows_only
@pytest.mark.parametrize(("event", "status"), [("break", 149), ("close", 143)])
def test_training_saves_on_a_console_event(project, event, status):
    line = f"detector train {FILES} -clear -workers 1 -set net.max_batches=9999"
    result = finish(stopped_by(event, line, "avg loss"), status)
    assert "To resume" in result.err and "died" not in result.err
    assert read_seen(Path("backup/net_last.weights")) > 0


@windows_only
@pytest.mark.parametrize("event", ["break", "close"])
def test_demo_keeps_its_outputs_on_a_console_event(project, event):
    line = f"detector demo {FILES} image.png -benchmark -json_file_output a.json"
    finish(stopped_by(event, line, "FPS"), 130)
    assert json.loads(Path("a.json").read_text())


def test_a_closed_pipe_keeps_the_json_so_far(project):
    Path("many.lst").write_text("image.png\n" * 5000)
    process = start(f"detector test {FILES} many.lst -out a.json")
    for _ in range(2):
        next(line for line in process.stdout if "Predicted" in line)
    process.stdout.close()
    process.stdout = None
    assert finish(process, status=141).err == ""
    assert 0 < len(json.loads(Path("a.json").read_text())) < 5000


def test_a_pipe_gets_utf_8_whatever_the_code_page(project, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    Path("image.png").rename("é猫.png")
    result = finish(start(f"detector test {FILES} é猫.png 犬.png", encoding="utf-8"), status=1)
    assert "é猫.png: Predicted" in result.out and "犬.png" in result.err
    assert "犬" in finish(start("detect 犬.cfg a.weights a.png", encoding="utf-8"), status=1).err


@pytest.mark.parametrize(
    "line",
    [f"detector train {FILES} -clear", f"detector test {FILES} image.png -out backup/a.json"],
)
def test_a_folder_that_only_seems_writable_is_refused_at_once(darknet, project, monkeypatch, line):
    """Windows' permissions show only when a file is made."""
    tries, real_open = [], os.open

    def refusing_open(path, *arguments, **named):
        if "backup" in Path(path).parts:
            tries.append(path)
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *arguments, **named)

    monkeypatch.setattr(os, "open", refusing_open)
    result = darknet(line, status=1)
    assert "backup" in result.err and "Permission denied" in result.err
    assert len(tries) == 1 and "avg loss" not in result.out
