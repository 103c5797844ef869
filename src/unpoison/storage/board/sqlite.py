"""The board as one table of the view's SQLite file."""

from unpoison.storage.sqlite import Database

BOARD_SCHEMA = "CREATE TABLE IF NOT EXISTS board (name TEXT PRIMARY KEY, data BLOB);"


class SqliteBoard:
    def __init__(self, db: Database) -> None:
        self._db = db

    def post(self, name: str, value: bytes | None) -> None:
        with self._db.transaction(write=True) as db:
            if value is None:
                db.execute("DELETE FROM board WHERE name = ?", (name,))
            else:
                db.execute("REPLACE INTO board VALUES (?, ?)", (name, value))

    def posted(self, name: str) -> bytes | None:
        with self._db.transaction() as db:
            row = db.execute("SELECT data FROM board WHERE name = ?", (name,)).fetchone()
        return bytes(row[0]) if row else None
