"""No byte goes to a server whose certificate is not trusted. The servers are this test's own."""

import socketserver
import ssl
import threading
from base64 import b64encode
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from darknet_py import DarknetError
from darknet_py.media.video.sources import open_video
from tests.media.clips import make_clip, moving, read_frames
from tests.support import run_python, serving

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


def test_the_https_parts_of_an_http_playlist_are_verified(camera):
    (trusted, _), (other, requests) = camera(), camera(is_signed=False)
    Path("good.m3u8").write_text(playlist_of("clip.ts", f"https://{trusted}/b.ts"))
    Path("bad.m3u8").write_text(playlist_of("clip.ts", f"https://{other}/b.ts"))
    with serving(".") as url:
        assert len(read_frames(f"{url}/good.m3u8")) == 24
        with pytest.raises(DarknetError, match="not trusted"):
            read_frames(f"{url}/bad.m3u8")
    assert not requests


def test_a_playlist_whose_parts_cannot_be_verified_needs_insecure(camera):
    Path("list.ffconcat").write_text("ffconcat version 1.0\nfile clip.ts\nduration 0.48\n")
    with serving(".") as url:
        with pytest.raises(DarknetError, match=r"cannot verify the parts.*-insecure"):
            open_video(f"{url}/list.ffconcat")
        assert len(list(open_video(f"{url}/list.ffconcat", True).frames(threading.Event()))) == 12


@pytest.mark.parametrize("segments", ["mpegts", "fmp4", "single_file", "encrypted"])
def test_every_form_of_playlist_gives_its_frames(authority, segments):
    import av

    options = {"hls_time": "0.4", "hls_playlist_type": "vod"}
    if segments == "encrypted":
        Path("a.key").write_bytes(b"0123456789abcdef")
        Path("key.txt").write_text("a.key\na.key\n", newline="")
        options["hls_key_info_file"] = "key.txt"
    else:
        options["hls_flags" if segments == "single_file" else "hls_segment_type"] = segments
    clip = make_clip("clip.mp4", moving(36), codec="h264")
    with av.open(str(clip)) as source, av.open("a.m3u8", "w", "hls", options) as playlist:
        stream = playlist.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            packet.stream = stream
            playlist.mux([packet] if packet.size else [])
    with serving(".") as url:
        frames = read_frames(f"{url}/a.m3u8")
    assert [x.pixels.tobytes() for x in frames] == [x.pixels.tobytes() for x in read_frames(clip)]


@pytest.mark.parametrize("then", ["", "del video; gc.collect()", "next(x := video.frames(None))"])
def test_a_playlist_that_is_left_open_ends_no_process(camera, then):
    Path("list.m3u8").write_text(playlist_of(*["clip.ts"] * 40))
    code = "import gc, sys; from darknet_py.media.video.sources import open_video"
    with serving(".") as url:
        run_python("-c", f"{code}; video = open_video(sys.argv[1]); {then}", f"{url}/list.m3u8")
