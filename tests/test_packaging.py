import os
import shutil
from pathlib import Path
from zipfile import ZipFile

from darknet_py import __version__
from darknet_py.projects.shapes import write_project
from tests.support import ROOT, run_python


def test_a_wheel_works_outside_the_checkout():
    at_the_top = shutil.ignore_patterns(".*", "tests", "weights", "demo", "build", "*.egg-info")

    def ignored(folder, names):
        return at_the_top(folder, names) if Path(folder) == ROOT else ["coco"]

    shutil.copytree(ROOT, "source", ignore=ignored)
    build = "from setuptools.build_meta import build_wheel; build_wheel('../dist')"
    run_python("-c", build, cwd="source")
    with ZipFile(*Path("dist").iterdir()) as wheel:
        assert "darknet_py/py.typed" in wheel.namelist()
        assert "darknet_py/evaluate/report/page/page.html" in wheel.namelist()
        modules = {x.relative_to(ROOT).as_posix() for x in ROOT.glob("darknet_py/**/*.py")}
        assert modules <= set(wheel.namelist())
        wheel.extractall("site")

    def run(*words):
        environment = {**os.environ, "PYTHONPATH": str(Path("site").resolve())}
        return run_python(*words, env=environment).out

    assert "site" in run(
        "-c", "from darknet_py.files.paths import BUNDLED; print(BUNDLED.parts[-3])"
    )
    assert __version__ in run("-m", "darknet_py", "--version")
    write_project(Path("shapes"), train_images=4, valid_images=2)
    assert "detector train" in run("-m", "darknet_py", "init", "shapes", "-model", "yolov5n")
