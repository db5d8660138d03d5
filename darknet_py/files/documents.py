"""Reads JSON, XML and YAML within size limits. Whatever is wrong is a `DarknetError`."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from darknet_py.errors import DarknetError, Place
from darknet_py.files.io import NOT_UTF8, read_bytes, read_lines

MAX_JSON_BYTES = 2**30  # COCO's own largest file has 448 MB
MAX_XML_BYTES = 2**28
MAX_YAML_BYTES = 2**20

_MAX_YAML_DEPTH = 100
_TOO_DEEP = "it is nested too deeply: over 100 levels"


def load_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES))
    except json.JSONDecodeError as error:
        raise DarknetError(f"this is not JSON: {error.msg}", Place(path, error.lineno)) from None
    except UnicodeDecodeError:
        raise DarknetError(NOT_UTF8, path) from None
    except ValueError:  # Python refuses to convert an integer of thousands of digits
        raise DarknetError("it holds a number that is too long", path) from None
    except RecursionError:
        raise DarknetError(_TOO_DEEP, path) from None


def load_xml(path: Path) -> ElementTree.Element:
    """The root element."""
    data = read_bytes(path, MAX_XML_BYTES)
    if b"<!ENTITY" in data:  # a few nested entities can expand to gigabytes
        raise DarknetError("it declares XML entities, which no labelling tool does", path)
    try:
        return ElementTree.fromstring(data.lstrip())
    except ElementTree.ParseError as error:
        read_lines(path, MAX_XML_BYTES)  # which names the cause if it is a Windows code page
        raise DarknetError(f"this is not XML: {error}", Place(path, error.position[0])) from None
    except (ValueError, LookupError) as error:  # an encoding that the parser does not have
        raise DarknetError(f"{error}; save it as UTF-8", path) from None


def load_yaml(path: Path) -> Any:
    """Lists, dicts and text. Scalars stay text, or the classes "no" and "on" would be booleans.

    Aliases share one object, so a small file can describe a huge tree: never walk or print the
    whole result.
    """
    import yaml

    text = "\n".join(read_lines(path, MAX_YAML_BYTES))
    # The parser would take seconds to reach its own limit.
    steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
    if max(accumulate(steps), default=0) > _MAX_YAML_DEPTH:
        raise DarknetError(_TOO_DEEP, path)
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two from a bad \U
        mark = getattr(error, "problem_mark", None)
        cause = f"this is not YAML: {getattr(error, 'problem', error)}"
        raise DarknetError(cause, Place(path, mark and mark.line + 1)) from None
    except RecursionError:
        raise DarknetError(_TOO_DEEP, path) from None


@contextmanager
def expecting(kind: str, path: Path) -> Iterator[None]:
    """Inside, a missing key or a value of the wrong type means that the file is not `kind`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise DarknetError(f"this is not {kind}: {detail[:200]}", path) from None
