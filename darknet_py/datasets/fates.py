"""What can become of an image or a box of a dataset."""

from enum import Enum


class Fate(Enum):
    """Each image and each box has exactly one. A project's record stores the name."""

    TRAIN = "train"
    VALID = "valid"
    TEST = "in the test split"
    COPY = "a copy of an image in another split"
    UNREVIEWED = "it would validate, but its labels are unreviewed"
    TRAINED_ON = "it would validate, but the starting model has trained on it"
    REMOVED = "taken off the project's lists by hand"
    UNLISTED = "in none of the dataset's lists"
    UNLABELLED = "without labels"
    OTHER_FORMAT = "labelled only in Darknet's format"
    UNREADABLE = "cannot be decoded"
    SHARED_LABELS = "its label file is also that of a different picture"
    BAD_NAME = "its name has a line break or is not UTF-8"
    ROTATED = "its annotation has the width and the height the other way round"
    OUTPUT = "in backup/ or results/"
    MISSING = "labelled or listed, but the image is not found"
    # The rest apply to single boxes.
    CROWD = "marked as a crowd"
    DIFFICULT = "marked as difficult or to be ignored"
    NO_AREA = "a point, a line, a tag, or a box with no area in the image"
    NO_OUTLINE = "a mask without a box"
    NO_CLASS = "without a class"
    PIECE = "a polygon that was joined to another piece of its object"
    SUPERSEDED = "repeated, or replaced by another annotation or by an edit"
    FAULTY = "a box or a line of a label file that cannot be read"


SPLITS = {"train": Fate.TRAIN, "valid": Fate.VALID, "test": Fate.TEST}
IN_USE = (Fate.TRAIN, Fate.VALID)
