"""The lines of a Darknet label file."""

from collections.abc import Iterable, Sequence

DECIMALS = 6  # enough to tell the pixels of the widest image apart


def label_lines(boxes: Iterable[tuple[int, Sequence[float]]]) -> list[str]:
    """Each box is a class and its centre and size, in fractions of the image."""
    return [f"{number} " + " ".join(f"{x:.{DECIMALS}f}" for x in box) for number, box in boxes]
