"""The account of a run's images that could not be read, or only with a flaw."""

from darknet_py.errors import DarknetError, Where, warn
from darknet_py.files.io import StrPath
from darknet_py.media.images import DecodedImage


class ImageFaults:
    """Counts the faults of many images, and sums them up in warnings when its block ends.

    So a few bad files neither stop a long run nor bury its output.
    """

    def __init__(self, source: Where = None, remark: str = "so they are skipped") -> None:
        """`source` is the list or the folder. `remark` says what becomes of unreadable images."""
        self._source, self._remark = source, remark
        self.unreadable: list[StrPath] = []
        self._first_error: DarknetError | None = None
        self._flaws: list[tuple[str, str]] = []
        self._total = 0

    def add(self, name: StrPath, image: DecodedImage | DarknetError) -> None:
        self._total += 1
        if isinstance(image, DarknetError):
            self.unreadable.append(name)
            self._first_error = self._first_error or image
        elif image.flaw:
            self._flaws.append((str(name), image.flaw))

    def require_a_readable_image(self) -> None:
        if self._first_error and len(self.unreadable) == self._total:
            cause = f"none of the {self._total} images can be read\n  {self._first_error}"
            raise DarknetError(cause, self._source) if self._total > 1 else self._first_error

    def __enter__(self) -> "ImageFaults":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, DarknetError):
            return
        if self._flaws:
            (name, flaw), count = min(self._flaws), len(self._flaws)
            warn(flaw + f" ({count} images have flaws; check lists them)" * (count > 1), name)
        if self.unreadable:
            cause = f"{len(self.unreadable)} of {self._total} images cannot be read, {self._remark}"
            warn(f"{cause}\n  {self._first_error}", self._source)
