"""Keeps a large set out of the pause: the replayer stores it in parts, and journals read those between batches."""

from collections.abc import Iterable, Sequence
from itertools import islice

from unpoison.core.dependence import Closure
from unpoison.core.layout import KeyRef
from unpoison.core.rounds import REVISING, ExposedSpans, Member, Part
from unpoison.history.round_store import RoundStore
from unpoison.history.store import Store
from unpoison.storage.board import notes

PART_ITEMS = 1000
_LOOK_SECONDS = 0.1
_PATIENCE_SECONDS = 20


class Parts:
    """The replayer's side."""

    def __init__(self, store: Store, rounds: RoundStore, staging: str) -> None:
        self._store, self._rounds, self._staging = store, rounds, staging
        self._stored_members = self._stored_revisions = 0
        self._rest = Part()
        self._windows: dict[KeyRef, ExposedSpans] = {}

    def collect(self, members: Sequence[Member], closure: Closure | None) -> Part:
        """All of a draft that is in no part yet."""
        self._windows.update(
            ((window.partition, window.key), window) for window in (closure.take_exposed_spans() if closure else ())
        )
        self._rest = Part(
            members=list(members[self._stored_members :]),
            windows=list(self._windows.values()),
            revisions=list(islice(closure.revisions.values(), self._stored_revisions, None)) if closure else [],
        )
        return self._rest

    def store_if_large(self) -> bool:
        members, windows, revisions = self._rest.members, self._rest.windows, self._rest.revisions
        if len(members) + len(windows) + len(revisions) <= PART_ITEMS:
            return False
        for first in range(0, max(len(members), len(windows), len(revisions)), PART_ITEMS):
            some = slice(first, first + PART_ITEMS)
            version = REVISING if revisions[some] else 1
            part = Part(v=version, members=members[some], windows=windows[some], revisions=revisions[some])
            self._rounds.put_part(self._staging, part)
        self._stored_members += len(members)
        self._stored_revisions += len(revisions)
        self._rest, self._windows = Part(), {}
        self._wait_for_journals()
        return True

    def _wait_for_journals(self) -> None:
        """Only a courtesy: a journal that has not read the parts does so at its barrier."""
        board, clock = self._store.board, self._store.clock
        note = f"{self._staging}/{self._rounds.recoveries.preloaded(self._staging)}".encode()
        board.post(notes.PARTS, note)

        def have_read() -> bool:
            self._store.step_journal()
            shards = range(self._store.layout.shards)
            return board.posted(notes.PARTS) != note or all(
                board.posted(notes.parts_read(one)) == note for one in shards
            )

        clock.wait_until(have_read, _PATIENCE_SECONDS, 0.01)
        board.post(notes.PARTS, None)


class PartLoader:
    """The journal's side."""

    def __init__(self, store: Store, rounds: RoundStore) -> None:
        self._store, self._rounds = store, rounds
        self._note: bytes | None = None
        self._looked = store.clock.ticks()

    def step(self, shards: Iterable[int]) -> bool:
        """Read one part. Returns whether there was one."""
        board, now = self._store.board, self._store.clock.ticks()
        if self._note is None and now - self._looked >= _LOOK_SECONDS:
            self._note, self._looked = board.posted(notes.PARTS), now
        if self._note is None:
            return False
        staging, _, parts = self._note.decode().partition("/")
        if self._rounds.preload(staging, int(parts)):
            return True
        for shard in shards:
            board.post(notes.parts_read(shard), self._note)
        self._note = None
        return False
