"""Serves -json_port and -mjpeg_port. Each client has a thread, so none can stall the sender."""

import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

from darknet_py.errors import DarknetError

_CLIENT_TIMEOUT_SECONDS = 30  # for a client that neither sends nor takes a byte
_CLOSE_TIMEOUT_SECONDS = 1  # for clients to take the last messages


class Broadcast:
    """An HTTP server that sends each message to every client. A slow one skips whole messages."""

    content_type: str
    backlog: int  # messages kept for each client
    opening = separator = closing = b""

    def __init__(self, host: str, port: int) -> None:
        self._changed = threading.Condition()
        self._clients: dict[int, deque[bytes]] = {}
        self._for_new_clients: list[bytes] = []
        self._is_closed = False
        try:
            self._server = _Server(host, port, self)
        except OSError as error:
            cause = f"cannot listen on {host} port {port}: {error.strerror}"
            raise DarknetError(cause) from None
        shown_host = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown_host}:{self._server.server_address[1]}/"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def has_clients(self) -> bool:
        return bool(self._clients)

    def publish(self, message: bytes, lasting: bool = False) -> None:
        """A `lasting` message also goes to those who connect before the next one."""
        with self._changed:
            self._for_new_clients = [message] if lasting else []
            for waiting in self._clients.values():
                waiting.append(message)
            self._changed.notify_all()

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
        self._server.shutdown()
        self._server.server_close()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._clients, deadline - time.monotonic())

    def serve(self, client: BaseHTTPRequestHandler) -> None:
        """Writes messages to one client until it leaves or the broadcast is closed."""
        with self._changed:
            waiting = self._clients[id(client)] = deque(self._for_new_clients, self.backlog)
        try:
            client.send_response(200)
            client.send_header("Content-Type", self.content_type)
            client.send_header("Cache-Control", "no-store")
            client.end_headers()
            client.wfile.write(self.opening)
            for number, message in enumerate(self._messages(waiting)):
                client.wfile.write(self.separator * bool(number) + self._framed(message))
            client.wfile.write(self.closing)
        finally:
            with self._changed:
                del self._clients[id(client)]
                self._changed.notify_all()

    def _messages(self, waiting: deque[bytes]) -> Iterator[bytes]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: waiting or self._is_closed)
                if not waiting:
                    return
                message = waiting.popleft()
            yield message

    def _framed(self, message: bytes) -> bytes:
        return message


class JsonBroadcast(Broadcast):
    """Sends its messages as the elements of one endless JSON array."""

    content_type = "application/json"
    backlog = 1000
    opening, separator, closing = b"[\n", b", \n", b"\n]\n"


class MjpegBroadcast(Broadcast):
    """Sends JPEG files, which a browser shows as a video."""

    content_type = "multipart/x-mixed-replace; boundary=mjpegstream"
    backlog = 1
    opening = b"--mjpegstream\r\n"

    def _framed(self, message: bytes) -> bytes:
        # A browser shows a picture only once the boundary after it has come.
        header = f"Content-Type: image/jpeg\r\nContent-Length: {len(message)}\r\n\r\n"
        return header.encode() + message + b"\r\n" + self.opening


class _Handler(BaseHTTPRequestHandler):
    """Answers a request for any path with the stream."""

    timeout = _CLIENT_TIMEOUT_SECONDS
    server: "_Server"

    def handle(self) -> None:
        with suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self) -> None:
        if not self.server.answers_to(self.headers.get("Host", "localhost")):
            self.send_error(403, explain="Ask for localhost, or start this with -host 0.0.0.0")
        elif self.path == "/favicon.ico":  # or a browser would open a second stream
            self.send_error(404)
        else:
            self.server.broadcast.serve(self)

    def log_message(self, *_: Any, **__: Any) -> None:
        """Keeps requests out of the terminal."""


class _Server(ThreadingTCPServer):
    """Stands in for HTTPServer, whose start waits for a DNS look-up of the host's name."""

    daemon_threads = True
    # On Windows this would let two programs share the port.
    allow_reuse_address = not hasattr(socket, "SO_EXCLUSIVEADDRUSE")

    def __init__(self, host: str, port: int, broadcast: Broadcast) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.broadcast, self._host = broadcast, host.lower()
        super().__init__((host, port), _Handler)

    def answers_to(self, host_header: str) -> bool:
        """On the loopback, only this machine's own names count.

        Any web page can point its own name at 127.0.0.1, and the browser then lets it read us.
        """
        if not ip_address(str(self.server_address[0])).is_loopback:
            return True
        with suppress(ValueError):
            name = (urlsplit(f"//{host_header}").hostname or "").removesuffix(".")
            return name in ("localhost", self._host) or ip_address(name).is_loopback
        return False
