"""No byte goes to a server whose certificate is not trusted. The servers are this test's own."""

import socketserver
import ssl
import threading
from base64 import b64encode
from contextlib import ExitStack, suppress

import pytest

from darknet_py import DarknetError
from darknet_py.media.video.sources import open_video
from tests.media.clips import make_clip, moving, read_frames

LOGIN = "admin:made-up"


@pytest.fixture
def authority(monkeypatch, tmp_path):
    """Signs the certificates that are trusted."""
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "*")
    return authority


@pytest.fixture
def camera(authority):
    """Starts a server that wants the password. Gives its address, and the requests that it gets."""
    import trustme

    clip = make_clip("clip.ts", moving(12)).read_bytes()

    def start(is_signed=True, name="127.0.0.1", playlist=None):
        context, requests = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
        (authority if is_signed else trustme.CA()).issue_cert(name).configure_cert(context)

        def answer(connection, *_):
            with suppress(OSError), context.wrap_socket(connection, server_side=True) as secure:
                if not (request := secure.recv(4096)):
                    return
                requests.append(request)
                body = playlist.encode() if b".m3u8" in request else clip
                status = b"200 OK"
                if b64encode(LOGIN.encode()) not in request:
                    status, body = b'401 No\r\nWWW-Authenticate: Basic realm="x"', b""
                header = b"HTTP/1.1 %b\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
                secure.sendall(header % (status, len(body)) + body)

        server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), answer))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"{LOGIN}@127.0.0.1:{server.server_address[1]}", requests

    with ExitStack() as stack:
        yield start


def playlist_of(*parts):
    entries = "".join(f"#EXTINF:0.48,\n{part}\n" for part in parts)
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{entries}#EXT-X-ENDLIST\n"


@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps", "rtmpts", "tls"])
@pytest.mark.parametrize("certificate", [{"is_signed": False}, {"name": "another.invalid"}])
def test_an_untrusted_server_gets_nothing(camera, scheme, certificate):
    address, requests = camera(**certificate)
    with pytest.raises(DarknetError, match="-insecure") as caught:
        open_video(f"{scheme}://{address}/live/clip.ts")
    assert not requests and "made-up" not in str(caught.value)


def test_a_trusted_server_is_read_and_insecure_reads_any(camera, darknet, project):
    assert len(read_frames(f"https://{camera()[0]}/clip.ts")) == 12
    url = f"https://{camera(is_signed=False)[0]}/clip.ts"
    result = darknet(f"detector demo net.data net.cfg start.weights {url} -insecure")
    assert result.out.count("Objects:") == 12


def test_the_parts_of_a_playlist_are_verified_too(camera, capfd):
    address, _ = camera(playlist=playlist_of("a.ts", "b.ts"))
    assert len(read_frames(f"https://{address}/list.m3u8")) == 24
    other, requests = camera(is_signed=False)
    for parts in ([], ["a.ts"] * 30):
        address, _ = camera(playlist=playlist_of(*parts, *[f"https://{other}/b.ts"] * 3))
        with pytest.raises(DarknetError, match="not trusted"):
            read_frames(f"https://{address}/list.m3u8")
    assert not requests and not capfd.readouterr().err
