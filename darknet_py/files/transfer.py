"""Fetches one file over HTTP. It resumes after a break, in this run or in a later one."""

import re
import shutil
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import requests
import urllib3
from filelock import FileLock
from requests.adapters import HTTPAdapter

from darknet_py.errors import DarknetError, warn
from darknet_py.files.io import file_errors, rename_durably
from darknet_py.progress import ProgressReporter

_STALL_SECONDS = 30
_RETRY_PAUSES = (0.5, 1, 2, 4, 8)  # seconds; the series starts again whenever the file has grown
_CHUNK_BYTES = 2**16
_MEGABYTE = 2**20  # the progress bar's step
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)


class Expected(NamedTuple):
    """What is known of a file before it is fetched."""

    size: int  # bytes
    is_size_exact: bool  # otherwise it is an upper limit
    fault_of: Callable[[Path], str | None]  # checks the whole file; reads after "the download"


class _Interrupted(Exception):
    """A failure after which another attempt may succeed."""


def fetch(url: str, path: Path, expected: Expected, progress: ProgressReporter) -> None:
    """Download `url` to `path`, which appears only once it is whole and checked.

    Until then the bytes are in NAME.incomplete. That stays after a failure, for the next call.
    """
    incomplete, lock = (path.with_name(f"{path.name}.{end}") for end in ("incomplete", "lock"))
    # Several workers of one server may all ask for the same weights when they start.
    with file_errors("write it", path), FileLock(lock), new_session() as session:
        try:
            if not path.exists():
                _Transfer(session, url, incomplete, expected, progress).complete()
                rename_durably(incomplete, path)
        finally:
            with suppress(OSError):
                lock.unlink()
            if not _size_of(incomplete):
                incomplete.unlink(missing_ok=True)


class _Transfer:
    """The attempts to bring one incomplete file to its end."""

    def __init__(
        self,
        session: requests.Session,
        url: str,
        file: Path,
        expected: Expected,
        progress: ProgressReporter,
    ) -> None:
        self._session, self._url, self._file = session, url, file
        self._expected, self._progress = expected, progress
        self._shown_url = re.sub("(?<=://)[^/]*@", "***@", url)
        self._has_connected = False

    def complete(self) -> None:
        is_resumed = _size_of(self._file) > 0
        self._receive_with_retries()
        if fault := self._expected.fault_of(self._file):
            if not is_resumed:
                raise self._rejection(fault)
            self._file.unlink()  # the fault may lie in what an earlier run left
            self.complete()

    def _receive_with_retries(self) -> None:
        furthest, pauses = _size_of(self._file), iter(_RETRY_PAUSES)
        while True:
            try:
                return self._receive()
            except _Interrupted as failure:
                size = _size_of(self._file)
                if size > furthest:
                    furthest, pauses = size, iter(_RETRY_PAUSES)
                if (pause := next(pauses, None)) is None:
                    remedy = f"run it again to go on from byte {size:,}" if size else "try later"
                    raise self._failure(f"{failure}; {remedy}") from None
                warn(f"{failure}; trying again from byte {size:,}", self._shown_url)
                time.sleep(pause)

    def _receive(self) -> None:
        """One request, for the bytes that the file lacks."""
        start = _size_of(self._file)
        headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}
        try:
            with self._session.get(
                self._url, headers=headers, stream=True, timeout=_STALL_SECONDS
            ) as response:
                self._has_connected = True
                if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return  # there is no more; the check of the whole file decides
                self._require_success(response)
                self._store(response, start)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause, is_temporary = _explain(error)
            # A server that has answered before is likely to be reachable again.
            if is_temporary or self._has_connected:
                raise _Interrupted(cause.partition(";")[0]) from None
            raise self._failure(cause) from None

    def _require_success(self, response: requests.Response) -> None:
        cause = f"the server answers {response.status_code} {response.reason}"
        if response.status_code in _TEMPORARY_STATUSES:
            raise _Interrupted(cause)
        if response.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            raise self._failure(f"{cause}; try another -mirror")

    def _store(self, response: requests.Response, asked_start: int) -> None:
        start, total = _extent(response)
        if start > asked_start:
            raise self._failure("the server sends another part of the file than was asked for")
        if total is not None:
            self._require_plausible(total, asked_start)
        total = total or (self._expected.size if self._expected.is_size_exact else 0)
        needed, free = total - asked_start, shutil.disk_usage(self._file.parent).free
        if needed > free:
            cause = f"the disk is too full: this needs {needed:,} more bytes, and {free:,} are free"
            raise DarknetError(cause, self._file.with_suffix(""))

        size = start
        with (
            self._file.open("ab") as file,
            self._progress(self._file.stem, total // _MEGABYTE) as advance,
        ):
            file.truncate(start)  # a server that ignores Range starts again from the first byte
            shown = 0
            for chunk in _chunks(response):
                size += len(chunk)
                if size > self._expected.size:
                    break
                file.write(chunk)
                for _ in range(shown, shown := size // _MEGABYTE):
                    advance()
        if size > self._expected.size:
            raise self._rejection(f"is longer than the {self._expected.size:,} bytes it can have")
        if size < total:
            raise _Interrupted("the connection broke off")

    def _require_plausible(self, total: int, received: int) -> None:
        """Refuse before writing, so that a hotel's login page cannot replace what has come."""
        size, is_exact, _ = self._expected
        if total > size:
            fault = f"is longer than the {size:,} bytes it can have"
        elif is_exact and total < size:
            fault = f"has {total:,} bytes instead of {size:,}"
        elif not is_exact and total < received:
            fault = f"is shorter than {self._file} already is"
        else:
            return
        raise self._failure(f"what the server sends {fault}; check the network, or the mirror")

    def _failure(self, cause: str) -> DarknetError:
        return DarknetError(f"cannot download it: {cause}", self._shown_url)

    def _rejection(self, fault: str) -> DarknetError:
        self._file.unlink(missing_ok=True)
        cause = f"the download {fault}, so it is not kept; try again, or another -mirror"
        return DarknetError(cause, self._shown_url)


def _extent(response: requests.Response) -> tuple[int, int | None]:
    """The position of the body's first byte in the file, and the file's size if it is stated."""
    headers = response.headers
    if response.status_code == HTTPStatus.PARTIAL_CONTENT and (
        match := re.match(r"bytes (\d+)-\d+/(\d+)?", headers.get("Content-Range", ""))
    ):
        return int(match[1]), int(match[2]) if match[2] else None
    length = headers.get("Content-Length", "")
    return 0, int(length) if length.isdecimal() and "Content-Encoding" not in headers else None


def _chunks(response: requests.Response) -> Iterator[bytes]:
    # Unlike iter_content, read1 does not lose the bytes that came just before a stall.
    return iter(lambda: response.raw.read1(_CHUNK_BYTES, decode_content=True), b"")


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _explain(error: BaseException) -> tuple[str, bool]:
    """The cause and remedy of a network error, and whether it may pass by itself."""
    peer = "proxy" if isinstance(error, requests.exceptions.ProxyError) else "server"
    root = error
    while deeper := root.__cause__ or root.__context__:
        root = deeper
    if isinstance(root, ssl.SSLCertVerificationError):
        remedy = "if a proxy signs it, name the proxy's certificate in SSL_CERT_FILE"
        return f"its TLS certificate is not trusted ({root.verify_message}); {remedy}", False
    if isinstance(root, ssl.SSLError):
        return f"TLS failed ({root.reason or root}); check the address and any proxy", False
    if isinstance(root, socket.gaierror):
        return f"DNS cannot find the {peer} ({root.strerror}); check the network", False
    if isinstance(root, TimeoutError):
        return f"the {peer} has sent nothing for {_STALL_SECONDS:g} s", True
    if isinstance(error, urllib3.exceptions.ProtocolError) or isinstance(
        root, ConnectionResetError
    ):
        return "the connection broke off", True
    if isinstance(error, ValueError):
        return "this is no http:// or https:// address; check the mirror", False
    cause = root.strerror if isinstance(root, OSError) and root.strerror else root
    return f"cannot reach the {peer} ({cause}); check the network, or try another -mirror", False


class _SystemTrust(HTTPAdapter):
    """Trusts the system's certificates besides certifi's. A company's proxy has its own there."""

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **options)
        return host, {**pool, "ssl_context": ssl.create_default_context()}


def new_session() -> requests.Session:
    session = requests.Session()
    session.mount("https://", _SystemTrust())
    return session
