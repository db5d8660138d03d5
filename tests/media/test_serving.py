import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from darknet_py import DarknetError
from darknet_py.media.serving import JsonBroadcast, MjpegBroadcast


def watch(broadcast, **headers):
    connection = HTTPConnection(urlsplit(broadcast.url).netloc, timeout=20)
    connection.request("GET", "/", headers=headers)
    return connection.getresponse()


def test_the_json_stream_is_one_array():
    with closing(JsonBroadcast("127.0.0.1", 0)) as broadcast:
        client = watch(broadcast)
        for number in range(3):
            broadcast.publish(b"%d" % number)
    with client:
        assert json.load(client) == [0, 1, 2]


def test_a_stalled_or_vanished_client_holds_nobody_up():
    with closing(MjpegBroadcast("127.0.0.1", 0)) as broadcast, watch(broadcast):
        watch(broadcast).close()
        with watch(broadcast) as client:
            assert client.headers["Content-Type"].endswith("boundary=mjpegstream")
            # Far more than the stalled client's socket can hold.
            for number in range(40):
                picture = bytes([number]) * 2**20
                broadcast.publish(picture)
                lines = list(iter(client.readline, b"\r\n"))
                assert lines[-1] == b"Content-Length: 1048576\r\n"
                assert client.read(2**20 + 2) == picture + b"\r\n"


@pytest.mark.parametrize("kind", [JsonBroadcast, MjpegBroadcast])
def test_the_loopback_answers_only_to_its_own_names(kind):
    own = ["localhost", "LOCALHOST.:8090", "127.0.0.1:1", "[::1]:8090"]
    foreign = ["other.invalid", "127.0.0.1.invalid:80", "localhost.invalid", "[", ""]
    with closing(kind("127.0.0.1", 0)) as broadcast:
        for host in own + foreign:
            with watch(broadcast, Host=host) as answer:
                assert answer.status == (200 if host in own else 403), host


def test_a_port_in_use_is_explained():
    with (
        closing(JsonBroadcast("127.0.0.1", 0)) as first,
        pytest.raises(DarknetError, match="listen"),
    ):
        JsonBroadcast("127.0.0.1", urlsplit(first.url).port)
