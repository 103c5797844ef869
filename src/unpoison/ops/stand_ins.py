"""Dependence that the lines of an export cannot state themselves.

In a file, a read means "after the lines above", and refused or removed actions are not there to pass dependence on.
Stand-ins make up for both. They write nothing and lie in Unpoison's own partitions, so no plan lists them.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

import msgspec

from unpoison.core import spans
from unpoison.core.action import Action, Read
from unpoison.core.keytable import KeyTable
from unpoison.core.layout import Positions, RecordRef, position_of
from unpoison.core.own_partitions import READ_STAND_INS, STAND_INS
from unpoison.core.reach import links
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.spans import OPEN, Span
from unpoison.history import sealed
from unpoison.history.provenance import Provenance
from unpoison.history.store import Store

Line = dict[str, Any]


class StandIns:
    """Give every exported action to `note`, and take the `left_out_links`, before asking for any `readers`."""

    def __init__(self, store: Store, recoveries: RecoveryIndex, positions: Positions) -> None:
        self._layout, self._positions, self._recoveries = store.layout, positions, recoveries
        self._lineage, self._provenance = store.lineage, Provenance(store, recoveries, positions)
        self._left_out: dict[str, list[RecordRef]] = defaultdict(list)
        self._wanted: list[RecordRef] = []
        self._reads: list[set[Read]] = [set() for _ in positions]
        self._due: list[list[Read]] = []
        self._sources: dict[tuple[Read, int | None], tuple[bool, list[str]]] = {}
        self._differing: KeyTable[list[Span]] = KeyTable()
        """When each key had other live writers than it has in the file."""
        self._find_removed(recoveries)
        for entry in self._lineage.refused(recoveries.horizon, positions):
            self._left_out[entry.action.id].append(entry.ref)

    def _find_removed(self, recoveries: RecoveryIndex) -> None:
        for member in {member for recovery in recoveries.by_id.values() for member in recovery.members()}:
            shard, offset = member.shard, member.offset
            if member.is_held and offset >= recoveries.horizon[shard]:
                differing = recoveries.live_spans(shard, offset)
                if recoveries.is_held((shard, offset), recoveries.round):
                    self._left_out[member.id].append((shard, offset))
                else:
                    differing = spans.subtract([(offset + 1, OPEN)], differing)
                for key_ref in member.key_refs():
                    self._differing.setdefault(key_ref, []).extend(differing)
        for ref, revised in recoveries.revisions.by_ref.items():
            for key_ref in {key_ref for _, revision in revised for key_ref in revision.key_refs()}:
                self._differing.setdefault(key_ref, []).append((ref[1] + 1, OPEN))
        for keys in self._differing.partitions.values():
            for found in keys.values():
                found[:] = spans.union(found)

    def note(self, ref: RecordRef, action: Action, stale: Container[Read]) -> None:
        """`stale` has the reads whose key is written again above the action's line."""
        targets = [target for _, target in links(action)]
        for given, read in _reads(action):
            holds, sources = self._sources_of(read, self._recoveries.read_as_of(ref))
            targets += sources
            if holds and given in stale:
                self._reads[self._layout.shard_of(read.partition or "")].add(read)
        for target in targets:
            self._wanted += self._left_out.pop(target, ())

    def relinked(self, ref: RecordRef, action: Action, stale: Container[Read]) -> Line:
        """An action's `reads` and `parents` in the file."""
        reads, parents = [], list(action.parents)
        for given, read in _reads(action):
            holds, sources = self._sources_of(read, self._recoveries.read_as_of(ref))
            parents += sources
            if holds and given in stale:
                parents.append(self._reader_id(read))
            elif holds:
                reads.append(_without_token(given))
        return {"reads": reads, "parents": list(dict.fromkeys(parents))}

    def left_out_links(self) -> Iterator[Line]:
        """One for each left-out action through which an exported one depends on others. It keeps its id."""
        while self._wanted:
            wanted, self._wanted = self._wanted, []
            for entry in self._lineage.stream(wanted, self._positions):
                action = self._recoveries.revised(entry, self._recoveries.round).action
                stale = set(action.reads)
                self.note(entry.ref, action, stale)
                named = {
                    "follows": action.follows,
                    "part_of": action.part_of,
                    **self.relinked(entry.ref, action, stale),
                }
                if named := {name: value for name, value in named.items() if value not in (None, [])}:
                    yield _line(action.id, STAND_INS + self._digest(entry.ref), named)
        self._due = [sorted(reads, key=lambda read: (-position_of(read.at), repr(read))) for reads in self._reads]

    def readers(self, shard: int, position: int) -> Iterator[Line]:
        """One for each stale read that was made up to a position. It makes that read, at that place in the file."""
        due = self._due[shard]
        while due and position_of(due[-1].at) <= position:
            read = due.pop()
            yield _line(self._reader_id(read), READ_STAND_INS, {"reads": [_without_token(read)]})

    def _sources_of(self, read: Read, as_of: int | None) -> tuple[bool, list[str]]:
        """Whether a read finds only true sources in the file, and the ids of the sources that must be named."""
        partition, position = read.partition or "", position_of(read.at)
        keys = [key for key, found in self._differing.matching(partition, read) if as_of or spans.find(found, position)]
        if not keys or read.search is not None:
            return True, []
        if (read, as_of) not in self._sources:
            seen, found = self._contributors(read, keys, as_of), self._contributors(read, keys, self._recoveries.round)
            holds = found <= seen
            named = seen - found if holds else self._contributors(read, self._provenance.keys(partition, read), as_of)
            self._sources[read, as_of] = (
                holds,
                [entry.action.id for entry in self._lineage.stream(named, self._positions)],
            )
        return self._sources[read, as_of]

    def _contributors(self, read: Read, keys: list[str], as_of: int | None) -> set[RecordRef]:
        partition, position = read.partition or "", position_of(read.at)
        return {ref for key in keys for ref in self._provenance.contributors((partition, key), position, as_of)}

    def _reader_id(self, read: Read) -> str:
        return f"read-{self._digest(read)}"

    def _digest(self, subject: object) -> str:
        return sealed.digest(msgspec.json.encode([self._layout.log, subject]))[:24]


def _reads(action: Action) -> Iterator[tuple[Read, Read]]:
    """Each as given, and with its partition named."""
    for read in action.reads:
        yield read, msgspec.structs.replace(read, partition=read.partition or action.partition)


def _without_token(read: Read) -> Line:
    return {name: value for name, value in msgspec.to_builtins(read).items() if name != "at"}


def _line(identity: str, partition: str, fields: Line) -> Line:
    return {"v": 1, "id": identity, "partition": partition, "agent": "unpoison", "kind": "stand_in", **fields}
