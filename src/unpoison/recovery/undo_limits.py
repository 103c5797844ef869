"""When a recovery can no longer be undone, and when one recovery rests on another."""

from collections.abc import Collection

from unpoison.core.errors import Refused
from unpoison.core.keytable import KeyTable
from unpoison.core.layout import Positions, position_of
from unpoison.core.recoveries import Recovery
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.revisions import Revision
from unpoison.core.rounds import Member
from unpoison.history.lineage import Lineage


def undoable(recoveries: RecoveryIndex, recovery: str) -> Recovery:
    found = recoveries.by_id.get(recovery)
    if found is None or found.first.kind != "recover":
        raise Refused(f"there is no recovery {recovery!r}; nothing was changed. `unpoison history` lists them.")
    if found.undo:
        raise Refused(f"the recovery {recovery!r} is undone already; nothing was changed.")
    touched: list[Member | Revision] = [*found.members(), *found.first.revisions]
    if lost := next((one for one in touched if one.offset < recoveries.horizon[one.shard]), None):
        raise Refused(
            f"the recovery {recovery!r} stands for good: it holds {lost.id!r}, and shard {lost.shard} is pruned below offset "
            f"{recoveries.horizon[lost.shard]}. Nothing was changed."
        )
    return found


def refuse_if_built_on(lineage: Lineage, recoveries: RecoveryIndex, recovery: Recovery, positions: Positions) -> None:
    """A later recovery has followed the revised reads and writes, and knows nothing of those that would come back."""
    revised = [one for one in recovery.first.revisions if one.amendment or one.reads is not None]
    if not revised:
        return
    refs, amended = {one.ref for one in revised}, list(recovery.amended())
    # What such an action read before may since have been found to be poison.
    originals = (
        recoveries.revised(entry, recoveries.round, without=recovery) for entry in lineage.stream(refs, positions)
    )
    tainting = {name for entry in originals for name in recoveries.taints(entry.action, recoveries.round)}
    for later in reversed(recoveries.standing()):
        if later.first.round > recovery.first.round and later.first.kind == "recover":
            touched: list[Member | Revision] = [*later.members(), *later.first.revisions]
            if (
                later.id in tainting
                or any((one.shard, one.offset) in refs for one in touched)
                or rests_on(later.first.revisions, amended)
            ):
                raise Refused(
                    f"the recovery {later.id!r} builds on what {recovery.id!r} amended; nothing was changed. "
                    f"Undo {later.id} first."
                )


def rests_on(revisions: Collection[Revision], edits: Collection[Member | Revision]) -> bool:
    """Whether a rehearsal behind some revisions may have seen an action that is removed or amended by some edits."""
    first_writes: KeyTable[int] = KeyTable()
    for edit in sorted(edits, key=lambda edit: edit.offset):
        for key_ref in edit.key_refs():
            first_writes.setdefault(key_ref, edit.offset)
    threads = {edit.thread for edit in edits if isinstance(edit, Revision)} - {None}
    return any(
        revision.thread in threads
        or any(
            offset < position_of(read.at)
            for read in revision.reads
            for _, offset in first_writes.matching(read.partition or revision.partition, read)
        )
        for revision in revisions
        if revision.reads is not None
    )
