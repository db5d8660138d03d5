"""trials.log, the file in which the workers of a search share its trials."""

import json
import os
from pathlib import Path
from typing import Any

from filelock import FileLock
from optuna.storages.journal import BaseJournalBackend

from darknet_py.errors import DarknetError, Place
from darknet_py.files.io import file_errors

DAMAGED = "it is damaged; move it away to begin the search again"
_RECORD_START = b'{"op_code"'


class Journal(BaseJournalBackend):
    """Optuna's journal file, with one JSON record a line, made to survive a full disk.

    A failed write leaves half a line. Optuna's own class appends the next record to that, and can
    then never read the file again. This one removes the half line first.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, FileLock(path.with_suffix(".lock"))
        self._records: list[dict[str, Any]] = []
        self._bytes_read = 0  # up to the end of the last whole line

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        with file_errors("read it", self._path), self._lock:
            self._read_new_lines()
        return self._records[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        text = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in logs)
        with file_errors("write it", self._path), self._lock:
            self._read_new_lines()
            with self._path.open("ab") as file:
                file.truncate(self._bytes_read)
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())

    def _read_new_lines(self) -> None:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._bytes_read)
            while (line := file.readline()).endswith(b"\n"):
                if line.strip():
                    self._records.append(self._parse(line))
                self._bytes_read += len(line)

    def _parse(self, line: bytes) -> dict[str, Any]:
        try:
            # In a file that Optuna's class has written, half a record may precede the whole one.
            return json.loads(line[line.rindex(_RECORD_START) :])
        except (ValueError, RecursionError):
            raise DarknetError(DAMAGED, Place(self._path, len(self._records) + 1)) from None
