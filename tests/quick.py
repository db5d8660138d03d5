"""The quick tier, as a plugin: `pytest -p tests.quick`.

It goes by what a test uses, so a new test needs no mark.
"""

import sys
from collections import Counter

import pytest
from hypothesis import settings

# The fixtures that run a command, copy a project to train, or need more than the repository has.
SLOW_FIXTURES = {"darknet", "project", "testdata", "tiny_weights", "browser"}
MOST_CASES = 3


def pytest_collection_modifyitems(config, items):
    cases, kept, dropped = Counter(), [], []
    for item in items:
        needs_gpu = any(map(item.get_closest_marker, ("cuda", "mps")))
        is_light = not needs_gpu and SLOW_FIXTURES.isdisjoint(item.fixturenames)
        cases[item.function] += is_light
        (kept if is_light and cases[item.function] <= MOST_CASES else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_sessionstart():
    settings.register_profile("quick", settings.get_profile("seeded"), max_examples=10)
    settings.load_profile("quick")


def pytest_collection_finish():
    # No earlier, as pytest-xdist starts its workers in the same way.
    sys.addaudithook(_skip_at_a_new_python)


def _skip_at_a_new_python(event, arguments):
    if event == "subprocess.Popen" and sys.executable in arguments[1]:
        pytest.skip("starts another Python")
