"""Opens a video's URL, and sees to it that TLS certificates are verified.

FFmpeg verifies none unless it is asked to, and forgets the request for the parts of a playlist.
"""

import errno
import io
import re
import socket
import ssl
import sys
from base64 import b64encode
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urljoin, urlsplit

import av
import requests
from av.container import InputContainer
from requests.auth import HTTPDigestAuth
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_auth_from_url

from darknet_py.errors import DarknetError, warn
from darknet_py.files.transfer import new_session

PLAYLIST_FORMATS = ("hls", "dash", "concat")  # these name further files, which FFmpeg then fetches
TIMEOUT_SECONDS = 15  # for a server to answer, or to send the next packet
_DIAGNOSIS_SECONDS = 3
_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, and rarely passes a firewall
    "reconnect": "1",  # resumes a file of known length over HTTP
    "reconnect_delay_max": "4",
}
_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443, "tls": 443}
_ADDRESSES = re.compile(r'^[^#\s].*|(?<=URI=")[^"]+', re.MULTILINE)  # in an HLS playlist
_INSECURE = "-insecure (in Python, insecure=True) accepts any certificate"


def open_url(url: str, name: str, insecure: bool) -> InputContainer:
    """`name` is the URL without its secrets, for messages. Raises FFmpeg's errors too."""
    if insecure:
        return _open(url, options={**_OPTIONS, "tls_verify": "0"})
    scheme = url.partition("://")[0].lower()
    if scheme == "rtmpts":
        raise _unverifiable("an rtmpts:// server, only an rtmps:// one", name)
    # On Windows FFmpeg leaves the check to the system, and Wine's accepts any certificate.
    asks_first = sys.platform == "win32"
    if asks_first:
        _require_trust(url, name)
    options = {**_OPTIONS, "tls_verify": "1", "ca_file": _trusted_certificates()}
    is_web = scheme in ("http", "https")  # an http:// playlist may have https:// parts
    if is_web:
        options["format_whitelist"] = _formats_allowed()
    try:
        return _open(url, options=options)
    except av.FFmpegError as error:
        if is_web and error.errno == errno.EINVAL:  # not on the whitelist
            return _Playlist(url, name).open()
        if not asks_first:  # to FFmpeg a refused certificate is only an "Input/output error"
            _require_trust(url, name)
        raise


def _formats_allowed(*playlists: str) -> str:
    return ",".join(av.formats_available.difference(PLAYLIST_FORMATS).union(playlists))


def _open(url: str, **arguments: Any) -> InputContainer:
    return av.open(url, "r", timeout=TIMEOUT_SECONDS, metadata_errors="replace", **arguments)


def _trusted_certificates() -> str:
    """The file of SSL_CERT_FILE or the system's. FFmpeg's wheels know only Red Hat's place."""
    return ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH


def _require_trust(url: str, name: str) -> None:
    """Raises if the URL has TLS, and its server a bad certificate. Nothing is sent to it."""
    with suppress(OSError, ValueError):
        parts = urlsplit(url)
        if parts.scheme not in _TLS_PORTS:
            return
        context = ssl.create_default_context()  # with those that are installed in Windows
        context.load_verify_locations(_trusted_certificates())
        address = parts.hostname, parts.port or _TLS_PORTS[parts.scheme]
        with socket.create_connection(address, _DIAGNOSIS_SECONDS) as connection:
            try:
                context.wrap_socket(connection, server_hostname=parts.hostname).close()
            except ssl.SSLCertVerificationError as error:
                raise _untrusted(error.verify_message, name) from None


def _untrusted(fault: str, name: str) -> DarknetError:
    cause = f"its TLS certificate is not trusted ({fault}), so nothing was sent"
    return DarknetError(f"{cause}\n  name a camera's own in SSL_CERT_FILE; {_INSECURE}", name)


def _unverifiable(what: str, name: str) -> DarknetError:
    return DarknetError(f"FFmpeg cannot verify {what}; {_INSECURE}", name)


def _decrypted(part: bytes, key: str, iv: str) -> bytes:
    """HLS's AES-128, which FFmpeg has and Python lacks."""
    address = f"crypto+data:video/mp2t;base64,{b64encode(part).decode()}"
    with av.open(address, "r", "data", {"key": key, "iv": iv}) as container:
        return b"".join(map(bytes, container.demux()))


class _Playlist:
    """An HLS stream whose every file is fetched here, and handed to FFmpeg."""

    def __init__(self, url: str, name: str) -> None:
        self._url, self._name = url, name
        self._session, self._has_failed = new_session(), False

    def open(self) -> InputContainer:
        options = {"http_persistent": "0", "format_whitelist": _formats_allowed("hls")}
        try:
            return _open(self._url, options=options, io_open=self._open_part)
        except av.FFmpegError as error:
            if error.errno != errno.EINVAL:
                raise
            # FFmpeg would fetch the parts of the other kinds by itself.
            raise _unverifiable("the parts of this kind of playlist", self._name) from None

    def _open_part(self, url: str, _: int, options: dict[str, Any]) -> io.BytesIO:
        """FFmpeg tries the next part after a failure. PyAV raises one error and prints the rest."""
        try:
            return io.BytesIO(b"" if self._has_failed else self._read(url, options))
        except DarknetError:
            self._has_failed = True
            raise

    def _read(self, url: str, options: dict[str, Any]) -> bytes:
        if url.startswith("crypto+"):
            encrypted = self._read(url.removeprefix("crypto+"), options)
            return encrypted and _decrypted(encrypted, options["key"], options["iv"])
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        response = self._get(url, {"Range": f"bytes={start}-{end - 1}"} if end else {})
        if not response.ok:
            warn(f"a part of it is left out: its server says {response.status_code}", self._name)
            return b""
        if response.history and response.content.startswith(b"#EXTM3U"):
            # FFmpeg would look for the parts beside the address from before the redirection.
            return _ADDRESSES.sub(
                lambda x: urljoin(response.url, x[0]), response.content.decode(errors="replace")
            ).encode()
        is_whole_file = end and response.status_code != requests.codes.partial_content
        return response.content[start:end] if is_whole_file else response.content

    def _get(self, url: str, headers: dict[str, str]) -> requests.Response:
        get = partial(
            self._session.get,
            url,
            headers=headers,
            timeout=TIMEOUT_SECONDS,
            verify=_trusted_certificates(),
        )
        try:
            response = get()
            if response.headers.get("WWW-Authenticate", "").lower().startswith("digest"):
                response = get(auth=HTTPDigestAuth(*get_auth_from_url(url)))
        except requests.exceptions.SSLError:
            raise _untrusted("that of a part of the playlist", self._name) from None
        except requests.RequestException:  # whose text may hold the password
            raise DarknetError("a part of the playlist cannot be fetched", self._name) from None
        return response
