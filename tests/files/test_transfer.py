import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from darknet_py import DarknetError, DarknetWarning
from darknet_py.progress import no_progress
from tests.files.full_disk import files_limited_to
from tests.files.servers import DROP, STALL, STATUS, unreliable_server
from tests.support import linux_only

CONTENT = np.random.default_rng(0).bytes(300_000)
FILE, INCOMPLETE = Path("file.bin"), Path("file.bin.incomplete")
retrying = pytest.mark.filterwarnings("ignore:.*trying again")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("darknet_py.files.transfer._RETRY_PAUSES", (0, 0))


def download(url, content=CONTENT, progress=no_progress):
    from darknet_py.files.transfer import Expected, fetch

    def fault_of(path):
        return None if path.read_bytes() == content else "is wrong"

    fetch(f"{url}/file.bin", FILE, Expected(len(content), True, fault_of), progress)
    assert FILE.read_bytes() == content


def files():
    return list(Path().iterdir())


@pytest.mark.parametrize("states_length", [True, False])
def test_it_resumes_after_each_break_for_as_long_as_it_gets_further(states_length):
    faults = [(DROP, 1000), (STATUS, 503), (DROP, 70_000), (DROP, 5), (DROP, 1)]
    with (
        unreliable_server(CONTENT, faults, states_length=states_length) as server,
        pytest.warns(DarknetWarning, match="(broke off|answers 503.*); trying again from byte"),
    ):
        download(server.url)
    assert server.starts == [0, 1000, 1000, 71_000, 71_005, 71_006]
    assert files() == [FILE]


def test_it_resumes_after_a_stall(monkeypatch):
    monkeypatch.setattr("darknet_py.files.transfer._STALL_SECONDS", 0.5)
    with (
        unreliable_server(CONTENT, [(STALL, 1234)]) as server,
        pytest.warns(DarknetWarning, match=r"sent nothing for 0\.5 s"),
    ):
        download(server.url)
    assert server.starts == [0, 1234]


@retrying
def test_a_later_run_goes_on_where_one_gave_up():
    with unreliable_server(CONTENT, [(DROP, 5000), *[(STATUS, 503)] * 2]) as server:
        with pytest.raises(DarknetError, match=r"503.*run it again to go on from byte 5,000"):
            download(server.url)
        assert files() == [INCOMPLETE]
        download(server.url)
    assert server.starts[-1] == 5000


@retrying
def test_a_server_without_ranges_starts_anew_but_not_for_ever():
    with unreliable_server(CONTENT, [(DROP, 5000)] * 4, ranges=False) as server:
        with pytest.raises(DarknetError, match="broke off"):
            download(server.url)
        download(server.url)
    assert len(server.starts) == 5


@pytest.mark.parametrize(
    ("left", "starts"),
    [(b"stale", [5, 0]), (CONTENT, [300_000]), (CONTENT + b"!", [300_001, 0])],
    ids=["stale", "whole", "too long"],
)
def test_what_an_earlier_run_left_is_not_trusted(left, starts):
    INCOMPLETE.write_bytes(left)
    with unreliable_server(CONTENT) as server:
        download(server.url)
    assert server.starts == starts


@pytest.mark.parametrize("states_length", [True, False])
def test_it_stops_at_the_known_size(states_length):
    # Reading to the end would wait for the stall.
    with (
        unreliable_server(CONTENT * 9, [(STALL, 10**6)], states_length=states_length) as server,
        pytest.raises(DarknetError, match="longer than the 300,000 bytes"),
    ):
        download(server.url)
    assert (files(), server.starts) == ([], [0])


@pytest.mark.parametrize("is_size_exact", [True, False])
def test_a_login_page_does_not_replace_what_has_come(is_size_exact):
    from darknet_py.files.transfer import Expected, fetch

    INCOMPLETE.write_bytes(CONTENT[:5000])
    with (
        unreliable_server(b"<html>", ranges=False) as server,
        pytest.raises(DarknetError, match="what the server sends"),
    ):
        fetch(server.url, FILE, Expected(len(CONTENT), is_size_exact, str), no_progress)
    assert INCOMPLETE.read_bytes() == CONTENT[:5000]


def test_callers_at_the_same_time_share_one_download():
    with unreliable_server(CONTENT) as server, ThreadPoolExecutor(4) as threads:
        list(threads.map(download, [server.url] * 4))
    assert (files(), server.starts) == ([FILE], [0])


def test_progress_counts_megabytes_from_the_files_start():
    content, steps = bytes(3 * 2**20), []

    @contextmanager
    def progress(title, total):
        yield lambda: steps.append((title, total))

    INCOMPLETE.write_bytes(content[: 2**21])
    with unreliable_server(content) as server:
        download(server.url, content, progress)
    assert steps == [("file.bin", 3)] * 3


def test_a_refusal_is_named_and_not_retried_and_the_password_is_hidden():
    with (
        unreliable_server(CONTENT, [(STATUS, 403)]) as server,
        pytest.raises(DarknetError, match=r"//\*\*\*@127.*answers 403 Forbidden"),
    ):
        download(server.url.replace("//", "//me:secret@"))
    assert (files(), server.starts) == ([], [0])


def test_tls_failures_are_named_and_the_systems_certificates_are_trusted(monkeypatch, tmp_path):
    import trustme

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with unreliable_server(CONTENT, tls=tls) as server:
        with pytest.raises(DarknetError, match="TLS certificate is not trusted"):
            download(server.url)
        authority.cert_pem.write_to_path(tmp_path / "company.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
        download(server.url)
    FILE.unlink()
    with unreliable_server(CONTENT) as server, pytest.raises(DarknetError, match="TLS failed"):
        download(server.url.replace("http", "https"))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (socket.gaierror(-2, "Name or service not known"), "DNS cannot find the server"),
        (ConnectionRefusedError(111, "Connection refused"), "reach the server .Connection refused"),
    ],
)
def test_an_unreachable_server_is_named(error, message, monkeypatch):
    def fail(*_, **__):
        raise error

    with unreliable_server(CONTENT) as server, pytest.raises(DarknetError, match=message):
        monkeypatch.setattr(socket, "getaddrinfo", fail)
        download(server.url)


@pytest.mark.parametrize("url", ["mirror", "ftp:", "http://["])
def test_a_mirror_that_is_no_address_is_named(url):
    with pytest.raises(DarknetError, match="no http:// or https:// address"):
        download(url)


@linux_only
def test_a_full_disk_is_named_and_loses_nothing(monkeypatch):
    with unreliable_server(CONTENT) as server:
        with files_limited_to(100_000), pytest.raises(DarknetError, match="bin: cannot write it"):
            download(server.url)
        with monkeypatch.context() as patch, pytest.raises(DarknetError, match="needs 200,000"):
            patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=9))
            download(server.url)
        download(server.url)
    assert server.starts[-1] == 100_000
