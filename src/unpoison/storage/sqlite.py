"""A SQLite file that several threads and processes share."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock

from unpoison.core.errors import Unavailable

_BUSY_SECONDS = 60


class Database:
    def __init__(
        self,
        path: Path,
        schema: str,
        synchronous: Literal["FULL", "NORMAL"],
        *,
        page_bytes: int = 4096,
        checkpoint_pages: int = 1000,
    ) -> None:
        self._path = path
        self._lock = threading.RLock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Switching to WAL does not wait for other openers, so they take turns.
            with FileLock(path.with_suffix(".lock")):
                self._db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
                self._db.executescript(
                    f"PRAGMA page_size={page_bytes}; PRAGMA journal_mode=WAL; PRAGMA synchronous={synchronous};"
                    f"PRAGMA wal_autocheckpoint={checkpoint_pages}; {schema}"
                )
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(f"cannot open {path}: {error}. Check UNPOISON_DIR.") from error

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                with self._db:
                    yield self._db
            except sqlite3.DatabaseError as error:
                raise Unavailable(f"cannot use {self._path}: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._db.close()
