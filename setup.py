"""Ships the top-level cfg/ and data/ files inside the package. The rest is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

BUNDLED = ("cfg/*.cfg", "cfg/*.data", "data/*.names")


class BuildWithBundledFiles(build_py):
    def run(self) -> None:
        super().run()
        for pattern in BUNDLED:
            for source in Path().glob(pattern):
                target = Path(self.build_lib, "darknet_py", "bundled", source)
                self.mkpath(str(target.parent))
                self.copy_file(str(source), str(target))


setup(cmdclass={"build_py": BuildWithBundledFiles})
