"""The revisions of all recoveries, indexed by action, by link and by key. Each comes with the round that made it."""

from collections import defaultdict
from collections.abc import Iterator

from unpoison.core.action import Read
from unpoison.core.layout import KeyRef, RecordRef
from unpoison.core.recoveries import Hold
from unpoison.core.revisions import Revision

Revised = tuple[Hold, Revision]


class RevisionIndex:
    def __init__(self) -> None:
        self.by_ref: dict[RecordRef, list[Revised]] = defaultdict(list)
        self.by_id: dict[str, list[Revised]] = defaultdict(list)
        self.by_parent: dict[str, list[Revised]] = defaultdict(list)
        self.by_written_key: dict[KeyRef, list[Revised]] = defaultdict(list)
        self._key_reads: dict[KeyRef, list[tuple[Hold, Revision, Read]]] = defaultdict(list)
        self._prefix_reads: dict[str, list[tuple[Hold, Revision, Read]]] = defaultdict(list)

    def add(self, hold: Hold, revision: Revision) -> None:
        revised = hold, revision
        self.by_ref[revision.ref].append(revised)
        self.by_id[revision.id].append(revised)
        for parent in revision.parents:
            self.by_parent[parent].append(revised)
        for key in {op.key for op in revision.ops}:
            self.by_written_key[revision.partition, key].append(revised)
        for read in revision.reads or ():
            partition = read.partition or revision.partition
            reads = self._prefix_reads[partition] if read.key is None else self._key_reads[partition, read.key]
            reads.append((hold, revision, read))

    def standing(self, ref: RecordRef, round: int) -> list[Revised]:
        """An action's revisions that stand after a round, oldest first."""
        found = (revised for revised in self.by_ref.get(ref, ()) if revised[0].stands_after(round))
        return sorted(found, key=lambda revised: revised[0].outcome.round)

    def amended(self, ref: RecordRef, round: int) -> Revision | None:
        """The revision that gives an action its ops and output after a round."""
        return next((one for _, one in reversed(self.standing(ref, round)) if one.amendment), None)

    def reread(self, ref: RecordRef, round: int) -> Revised | None:
        """The revision that gives an action its reads after a round."""
        if ref not in self.by_ref:
            return None
        return next((one for one in reversed(self.standing(ref, round)) if one[1].reads is not None), None)

    def readers(self, key_ref: KeyRef, round: int) -> Iterator[tuple[int, RecordRef, Read]]:
        """The revised reads of a key that count after a round, each with the round whose history it read."""
        partition, key = key_ref
        covering = (one for one in self._prefix_reads.get(partition, ()) if key.startswith(one[2].prefix or ""))
        for hold, revision, read in (*self._key_reads.get(key_ref, ()), *covering):
            if (latest := self.reread(revision.ref, round)) and latest[1] is revision:
                yield hold.outcome.round, revision.ref, read
