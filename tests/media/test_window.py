from contextlib import closing

import pytest

from darknet_py import DarknetWarning
from darknet_py.media.window import Window
from tests.media.clips import moving
from tests.support import linux_only


@linux_only
def test_a_display_that_has_gone_is_only_a_warning(monkeypatch, tmp_path):
    monkeypatch.setenv("DISPLAY", str(tmp_path / "gone"))  # the path of a socket
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    with closing(Window("test")) as window:
        window.show(moving(1)[0])
        with pytest.warns(DarknetWarning, match="without one"):
            window.wait_for_key()
        window.show(moving(1)[0])
        assert not window.can_show and not window.is_dismissed()
