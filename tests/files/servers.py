"""A file server on this machine that fails in the ways that real ones do."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP, STALL, STATUS = "drop", "stall", "status"


@contextmanager
def unreliable_server(content, faults=(), ranges=True, states_length=True, tls=None):
    """Serves `content` at any path. `starts` lists the first byte that each request asked for.

    Each request uses up one fault: (DROP or STALL, bytes sent before it), or (STATUS, code).
    """
    faults, finished = iter(faults), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
            server.starts.append(asked)
            start, (fault, number) = asked * ranges, next(faults, (None, None))
            status = 416 if start >= len(content) else 206 if start else 200
            self.send_response_only(number if fault == STATUS else status)
            if status == 206:
                last = len(content) - 1
                self.send_header("Content-Range", f"bytes {start}-{last}/{len(content)}")
            body = b"" if fault == STATUS else content[start:]
            if states_length:
                self.send_header("Content-Length", len(body))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body[:number])
            if fault == STALL:
                finished.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.starts = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            finished.set()
            server.shutdown()
