"""History as it would be if the heal's decisions so far were applied. It can be read at any position."""

import logging
import threading
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from unpoison.core import fold
from unpoison.core.action import Action, Op, Read
from unpoison.core.edits import Edit
from unpoison.core.fold import State
from unpoison.core.keytable import KeyTable
from unpoison.core.layout import KeyRef, RecordRef
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.revisions import Revision
from unpoison.core.verdicts import Entry
from unpoison.history.rollback import rollback
from unpoison.history.store import Store
from unpoison.recovery.heal.pages import Pages

_SHORT_HISTORY = 256

logger = logging.getLogger(__name__)


@dataclass
class _KeyHistory:
    """One key from the position `start` up to `end`."""

    start: int
    base: bytes | None
    end: int
    offsets: list[int]
    """Of every action that writes it in any of its versions."""
    known: tuple[int, bytes | None]
    """The position that was read last, and the value there."""


class HealedHistory:
    """Safe to read from many threads."""

    def __init__(self, store: Store, recoveries: RecoveryIndex, pages: Pages, named: Collection[RecordRef]) -> None:
        self._named = frozenset(named)
        self.changes = 0
        """Grows whenever something that was read may have become different."""
        self._store, self._recoveries, self._pages = store, recoveries, pages
        self._standing = recoveries.edits(recoveries.round)
        self._decided: dict[RecordRef, Edit] = {}
        self._edited: KeyTable[set[int]] = KeyTable()
        self._edited_offsets: dict[str, set[int]] = defaultdict(set)
        self._keys: dict[KeyRef, _KeyHistory] = {}
        self._names: dict[str, tuple[int, set[str]]] = {}
        self._lock = threading.RLock()

    def edit(self, entry: Entry, edit: Edit | None) -> None:
        """Remove or amend an action, or with None take that back."""
        with self._lock:
            before = self._decided.pop(entry.ref, None)
            self._edited_offsets[entry.action.partition].discard(entry.offset)
            if edit is not None:
                self._decided[entry.ref] = edit
                self._edited_offsets[entry.action.partition].add(entry.offset)
            if edit is before:
                return
            self.changes += 1
            touched = [
                key_ref
                for one in (before, edit, self._standing[entry.shard].get(entry.offset))
                if one
                for key_ref in one.key_refs()
            ]
            for key_ref in touched:
                self._edited.setdefault(key_ref, set()).add(entry.offset)
                if (key := self._keys.get(key_ref)) and entry.offset < key.start:
                    del self._keys[key_ref]
                elif key:
                    if entry.offset < key.end and entry.offset not in key.offsets:
                        insort(key.offsets, entry.offset)
                    if entry.offset < key.known[0]:
                        key.known = key.start, key.base

    def is_named(self, ref: RecordRef) -> bool:
        return ref in self._named

    def is_edited(self, ref: RecordRef) -> bool:
        """Whether this heal removes or amends an action."""
        return ref in self._decided

    def is_edited_up_to(self, entry: Entry, *, itself: bool = True) -> bool:
        """Whether it does so with this action, or an earlier one of the same partition."""
        with self._lock:
            return any(offset < entry.offset + itself for offset in self._edited_offsets[entry.action.partition])

    def edited_keys(self, partition: str, read: Read) -> list[KeyRef]:
        """Of the keys that a read covers, those that this heal may have changed."""
        with self._lock:
            return [(partition, key) for key, _ in self._edited.matching(partition, read)]

    def before(self, entry: Entry) -> Action:
        """An action as it stands without this heal."""
        return self._recoveries.revised(entry, self._recoveries.round).action

    def after(self, entry: Entry) -> Action | None:
        """None if it is not live."""
        edit = self._decided.get(entry.ref)
        if isinstance(edit, Revision):
            return edit.applied_to(self.before(entry))
        live = entry.accepted and edit is None and not self._recoveries.is_held(entry.ref, self._recoveries.round)
        return self.before(entry) if live else None

    def values(self, key_refs: Sequence[KeyRef], position: int) -> list[bytes | None]:
        """The JSON values of some keys of one partition."""
        with self._lock:
            self._load(key_refs, position)
            return [self._value(key_ref, position) for key_ref in key_refs]

    def value_without(self, key_ref: KeyRef, position: int, offsets: Collection[int]) -> bytes | None:
        """As if the actions at these offsets, which only set and delete, had not written the key."""
        while offsets and (own := [at for _, at in self.writers(key_ref, position) if at in offsets]):
            position = own[-1]
        return self.values([key_ref], position)[0]

    def under(self, partition: str, prefix: str, position: int) -> dict[str, bytes]:
        key_refs = self.keys_under(partition, prefix, position)
        found = zip(key_refs, self.values(key_refs, position), strict=True)
        return {key: data for (_, key), data in found if data is not None}

    def writers(self, key_ref: KeyRef, position: int) -> Iterator[RecordRef]:
        """The actions that a read of the key owes to, latest first. Some of the oldest may be left out."""
        shard = self._store.layout.shard_of(key_ref[0])
        with self._lock:
            self._load([key_ref], position)
            offsets = self._keys[key_ref].offsets
            earlier = offsets[: bisect_left(offsets, position)]
        for offset in reversed(earlier):
            yield shard, offset
            if _resets(self._ops((shard, offset), key_ref[1])):
                return

    def keys_under(self, partition: str, prefix: str, position: int) -> list[KeyRef]:
        """A key that existed at a position exists now, or has been written since, or owes to an amendment."""
        store, shard = self._store, self._store.layout.shard_of(partition)
        with self._lock:
            since, names = self._names.get(partition, (None, set()))
            if since is None or position < since:
                head, listed = store.view.scan(shard, (partition, ""))
                now = store.layout.only(shard, max(head.position if head else 0, self._pages.positions[shard]))
                later = [ref for ref, _ in store.lineage.later({partition: position - 1}, now)]
                names |= {key for _, key in listed}
                names |= {op.key for entry in store.lineage.stream(later, now) for op in entry.action.ops}
                names |= {key for home, key in self._recoveries.revisions.by_written_key if home == partition}
                self._names[partition] = position, names
            edited = self._edited.partitions.get(partition, ())
            return [(partition, key) for key in sorted({*names, *edited}) if key.startswith(prefix)]

    def advance(self, gap: Sequence[Entry]) -> None:
        """Take note of actions that are new in the log."""
        with self._lock:
            for entry in gap:
                if listed := self._names.get(entry.action.partition):
                    listed[1].update(entry.action.touched())

    def _load(self, key_refs: Sequence[KeyRef], position: int) -> None:
        wanted = [one for one in key_refs if not (key := self._keys.get(one)) or not key.start <= position <= key.end]
        if not wanted:
            return
        store, shard = self._store, self._store.layout.shard_of(wanted[0][0])
        end, horizon = self._pages.positions[shard], self._recoveries.horizon[shard]
        # Most keys have few writes, and all of them take less time to list than a value takes to roll back.
        short = {} if horizon else self._offsets(wanted, 0, end, _SHORT_HISTORY)
        for key_ref, offsets in short.items():
            if len(offsets) < _SHORT_HISTORY:
                self._remember(key_ref, 0, None, end, offsets)
        if long := [one for one in wanted if one not in short or len(short[one]) >= _SHORT_HISTORY]:
            start = min([position, *(offset for one in long for offset in self._edited.get(one) or ())])
            bases = rollback(store, self._recoveries, shard, long, self._standing[shard], start, logger.warning)
            for key_ref, offsets in self._offsets(long, start, end, None).items():
                self._remember(key_ref, start, fold.to_json(bases[key_ref]), end, offsets)

    def _offsets(self, key_refs: list[KeyRef], start: int, end: int, most: int | None) -> dict[KeyRef, set[int]]:
        asked, positions = [(key_ref, start, end) for key_ref in key_refs], self._pages.positions
        resets, others = (self._store.lineage.writes(letter, asked, positions, most) for letter in "sw")
        return {key_ref: {*one, *other} for key_ref, one, other in zip(key_refs, resets, others, strict=True)}

    def _remember(self, key_ref: KeyRef, start: int, base: bytes | None, end: int, offsets: set[int]) -> None:
        amended = (revision.offset for _, revision in self._recoveries.revisions.by_written_key.get(key_ref, ()))
        every = sorted(at for at in {*offsets, *amended, *(self._edited.get(key_ref) or ())} if start <= at < end)
        self._keys[key_ref] = _KeyHistory(start, base, end, every, (start, base))

    def _value(self, key_ref: KeyRef, position: int) -> bytes | None:
        key, shard = self._keys[key_ref], self._store.layout.shard_of(key_ref[0])
        start, data = key.known if key.known[0] <= position else (key.start, key.base)
        ops: list[Op] = []
        for index in reversed(range(bisect_left(key.offsets, start), bisect_left(key.offsets, position))):
            own = self._ops((shard, key.offsets[index]), key_ref[1])
            ops += reversed(own)
            if _resets(own):
                break
        if ops:
            state: State = {key_ref: fold.from_json(data)}
            for op in reversed(ops):
                fold.apply(state, key_ref, op)
            data = fold.to_json(state[key_ref])
        key.known = position, data
        return data

    def _ops(self, ref: RecordRef, key: str) -> list[Op]:
        edit = self._decided.get(ref) or self._standing[ref[0]].get(ref[1])
        return [op for op in (edit or self._pages.entry(ref).action).ops if op.key == key]


def _resets(ops: list[Op]) -> bool:
    return any(op.op in ("set", "delete") for op in ops)
