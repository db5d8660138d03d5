"""Where `detector test` saves each image with its boxes drawn: predictions.jpg or -save_dir."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import file_errors, make_folder, numbered_names, write_file
from darknet_py.files.outputs import MARKED_PICTURE, PICTURE, Outputs, mark_jpeg, without_remedy
from darknet_py.media.images import Pixels, encode_jpeg

LATEST_PICTURE = Path("predictions.jpg")


class PictureFolder:
    """Names a JPEG in `folder` for each image, keeping the folders that tell the images apart.

    Those are the folders below the one that all of `images` share. If the images are not known
    beforehand, they are the folders below the working directory.
    """

    def __init__(self, folder: Path, images: Sequence[Path]) -> None:
        self._folder, self._root = folder, Path.cwd()
        with suppress(ValueError):  # there is no image, or they lie on several drives
            self._root = Path(os.path.commonpath({_absolute(image).parent for image in images}))
        self._pictures: dict[Path, Path] = {}
        self._taken: set[str] = set()  # whatever their case
        self._untried: dict[Path, Iterator[str]] = {}

    def picture_of(self, image: Path) -> Path:
        source = _absolute(image)
        if source not in self._pictures:
            root = self._root if source.is_relative_to(self._root) else source.anchor
            picture = self._folder / source.relative_to(root).with_suffix(".jpg")
            if picture.parent.resolve() in (source.parent.resolve(), source.resolve().parent):
                raise DarknetError("-save_dir would write among the images; choose another", image)
            self._pictures[source] = self._unused(picture)
        return self._pictures[source]

    def _unused(self, wanted: Path) -> Path:
        """x.png and x.jpg get the pictures x.jpg and x_2.jpg."""
        stems = self._untried.setdefault(wanted, numbered_names(wanted.stem))
        pictures = map(wanted.with_stem, stems)
        picture = next(x for x in pictures if str(x).casefold() not in self._taken)
        self._taken.add(str(picture).casefold())
        return picture


class PictureSaver:
    """Saves the pictures into `folder`, or without one the latest as predictions.jpg.

    `images` is empty if they come through a pipe. A later line may then name a picture that has
    been replaced, so the replaced ones are kept aside until `close`, for `restore` to put back.
    """

    def __init__(self, outputs: Outputs, folder: Path | None, images: Sequence[Path]) -> None:
        self._outputs, self._is_streamed = outputs, not images
        existing = [image for image in images if os.path.isfile(image)]  # noqa: PTH113
        self._folder = PictureFolder(make_folder(folder), existing) if folder else None
        self._aside: TemporaryDirectory[str] | None = None
        self._originals: dict[Path, Path | None] = {}  # each saved picture's copy, if it has one
        self._draw_latest: Callable[[], Pixels] | None = None
        if self._folder:
            for picture in [*map(self._folder.picture_of, existing)]:
                outputs.claim(picture, MARKED_PICTURE)

    def save(self, image: Path, draw: Callable[[], Pixels]) -> None:
        """`draw` may never be called: of a known batch, only the last image is predictions.jpg."""
        if self._folder:
            path = self._outputs.claim(self._folder.picture_of(image), MARKED_PICTURE)
            self._write(path, draw())
            return
        self._draw_latest = draw
        if self._is_streamed:
            self.flush()

    def flush(self) -> None:
        """Write predictions.jpg now, if it is due."""
        draw, self._draw_latest = self._draw_latest, None
        try:
            if draw:
                self._write(self._outputs.claim(LATEST_PICTURE, PICTURE), draw())
        except DarknetError as error:  # nobody asked for this picture, so it stops nothing
            warn(f"the picture is not saved: {without_remedy(error)}", error.where)

    def restore(self, image: Path) -> None:
        """If a picture has taken the place of `image`, put the original back."""
        target = Path(os.path.realpath(image))
        if original := self._originals.get(target):
            self._originals[target] = None
            write_file(image, original.read_bytes())
            with suppress(OSError):
                shutil.copystat(original, image)

    def close(self) -> None:
        self.flush()
        if self._aside:
            self._aside.cleanup()

    def _write(self, path: Path, picture: Pixels) -> None:
        target = Path(os.path.realpath(path))
        if self._is_streamed and target not in self._originals:
            self._originals[target] = self._copy_aside(target) if target.is_file() else None
        write_file(path, mark_jpeg(encode_jpeg(picture)), durable=False)

    def _copy_aside(self, path: Path) -> Path:
        with file_errors("keep a copy of it", path):
            self._aside = self._aside or TemporaryDirectory(prefix="darknet-py-")
            copy = Path(self._aside.name, str(len(self._originals)))
            shutil.copy2(path, copy)
        return copy


def _absolute(path: Path) -> Path:
    """Without any `..`, which would lead out of -save_dir. Links are not followed."""
    return Path(os.path.abspath(path))  # noqa: PTH100
