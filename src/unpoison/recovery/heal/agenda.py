"""The exposed actions that wait for a decision, causes first, and which of them could be rehearsed already."""

import heapq
import math
from bisect import insort
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import islice

from unpoison.core.layout import RecordRef, position_of
from unpoison.core.reach import links
from unpoison.core.verdicts import Entry
from unpoison.recovery.heal.pages import time_of
from unpoison.recovery.heal.past import Past

_LOOKS = 64
"""How many earlier actions are looked at to find a step independent. Past that, it waits for its turn."""


class Agenda:
    """A shard's own order is the log's. Between shards, recorded reads and links decide, and then the actions' times."""

    def __init__(self, past: Past) -> None:
        self._past = past
        self._offsets: dict[int, list[int]] = defaultdict(list)
        self._waiting: dict[RecordRef, Entry] = {}
        self._ids: set[str] = set()
        self._final: set[RecordRef] = set()
        self._awaited: dict[RecordRef, RecordRef] = {}
        """For an action that was found not to be independent, one that it has to wait for."""

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._waiting[entry.ref] = entry
            self._ids.add(entry.action.id)
            self._past.chains.remember(entry)
            insort(self._offsets[entry.shard], entry.offset)

    def take(self) -> Entry:
        fronts = [self._waiting[shard, offsets[0]] for shard, offsets in self._offsets.items() if offsets]
        fronts.sort(key=_by_time)
        entry = next((one for one in fronts if not self._is_behind(one, fronts)), fronts[0])
        del self._offsets[entry.shard][0], self._waiting[entry.ref]
        self._ids.discard(entry.action.id)
        return entry

    def _is_behind(self, entry: Entry, fronts: list[Entry]) -> bool:
        if any(kind != "part_of" and target in self._ids for kind, target in links(entry.action)):
            return True
        return any(other is not entry and self._had_seen(entry, other) for other in fronts)

    def _had_seen(self, entry: Entry, other: Entry) -> bool:
        """Whether the log shows that `other` came before `entry`."""
        if other.shard == entry.shard:
            return other.offset < entry.offset
        action, shard_of = self._past.healed.before(entry), self._past.store.layout.shard_of
        return any(
            shard_of(read.partition or action.partition) == other.shard and other.offset < position_of(read.at)
            for read in action.reads
        )

    def upcoming(self, count: int, current: Entry) -> Iterator[Entry]:
        """The next `count` actions, less those that are known to wait for another."""
        queues = ([self._waiting[shard, at] for at in offsets[:count]] for shard, offsets in self._offsets.items())
        for entry in islice(heapq.merge(*queues, key=_by_time), count):
            awaited = self._awaited.get(entry.ref)
            if awaited != current.ref and awaited not in self._waiting:
                yield entry

    def is_independent(self, entry: Entry, current: Entry, own: Container[RecordRef] = ()) -> bool:
        """Whether nothing that `entry` took in can still be changed, by `current` or by another action that waits.

        `own` has the actions that are rehearsed together with it.
        """
        seen, open_ = {entry.ref}, [entry]
        while open_:
            for source in self._sources(open_.pop(), current):
                if source.ref in seen or source.ref in self._final:
                    continue
                waits = (
                    source.ref in self._waiting and source.action.part_of != entry.action.id and source.ref not in own
                )
                if waits or source.ref == current.ref:
                    self._awaited[entry.ref] = source.ref
                    return False
                if len(seen) > _LOOKS:
                    return False
                seen.add(source.ref)
                open_.append(source)
        self._final |= seen - self._waiting.keys()
        return True

    def _sources(self, entry: Entry, current: Entry) -> Iterator[Entry]:
        """What an action took in, but for what came before `current`, which is decided."""
        past, action = self._past, self._past.healed.before(entry)
        for kind, target in links(action):
            if kind != "part_of" and (source := past.find(target, entry)) and not self._precedes(source, current):
                yield source
        for read in action.reads:
            partition = read.partition or action.partition
            position = min(position_of(read.at), past.pages.positions[past.store.layout.shard_of(partition)])
            if past.is_pruned(partition, position):
                continue
            listed = (
                past.healed.keys_under(partition, read.prefix or "", position)
                if read.key is None
                else [(partition, read.key)]
            )
            for key_ref in listed:
                for source in map(past.pages.entry, past.healed.writers(key_ref, position)):
                    if self._precedes(source, current):
                        break
                    yield source

    def _precedes(self, entry: Entry, current: Entry) -> bool:
        if entry.ref in self._waiting or entry.ref == current.ref:
            return False
        ended, now = time_of(entry.action), time_of(current.action)
        return self._had_seen(current, entry) or (ended is not None and now is not None and ended < now)


def _by_time(entry: Entry) -> tuple[float, int, int]:
    time = time_of(entry.action)
    return -math.inf if time is None else time, entry.offset, entry.shard
