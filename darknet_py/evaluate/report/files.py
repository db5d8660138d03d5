"""The files that `detector map -report` and `-out` write."""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from darknet_py.data.dataset import Dataset
from darknet_py.data.lists import find_label
from darknet_py.evaluate.report.score import JSON_FORMAT, DetailedScore
from darknet_py.files.io import StrPath, write_file
from darknet_py.files.outputs import JSON, Kind, Outputs, starting_with
from darknet_py.progress import ProgressReporter, no_progress

_PAGE = Kind(
    "a web page",
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype html|html|!--)",
    starting_with(rb'.*<meta name="generator" content="darknet-py'),
)
_SCORE_JSON = JSON._replace(
    is_earlier_output=starting_with(rb'\s*\{\s*"format":\s*"%s"' % JSON_FORMAT.encode())
)


class ReportFiles:
    """The page and the JSON file, either of which may be None. Their paths are checked at once."""

    def __init__(
        self,
        page: StrPath | None,
        json_file: StrPath | None,
        dataset: Dataset,
        inputs: Iterable[StrPath | None],
        overwrite: bool = False,
    ) -> None:
        labels = (find_label(Path(image)) for image in dataset.images)
        outputs = Outputs(chain(inputs, [dataset.source], dataset.images, labels), overwrite)
        self._page = None if page is None else outputs.claim(page, _PAGE)
        self._json = None if json_file is None else outputs.claim(json_file, _SCORE_JSON)

    def write(
        self, score: DetailedScore, model: StrPath | None, progress: ProgressReporter = no_progress
    ) -> list[Path]:
        """Returns the paths written. The page's title names the file `model`."""
        if self._json:
            write_file(self._json, json.dumps(score.to_dict(), indent=1) + "\n")
        if self._page:
            from darknet_py.evaluate.report.html import render_page  # Jinja is slow to import

            page = render_page(score, Path(model or "").name, progress)
            # A file's name may hold bytes that are no UTF-8.
            write_file(self._page, page.encode(errors="backslashreplace"))
        return [path for path in (self._json, self._page) if path]
