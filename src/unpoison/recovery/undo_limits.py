"""When a recovery can no longer be undone, and when one recovery rests on another."""

from collections.abc import Collection, Iterable

from msgspec import structs

from unpoison.core.errors import Refused
from unpoison.core.keytable import KeyTable
from unpoison.core.layout import Positions, position_of
from unpoison.core.recoveries import Recovery
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.revisions import Revision
from unpoison.core.rounds import Member
from unpoison.core.verdicts import Entry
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
    """A later round has followed the revised reads and writes, and knows nothing of those that would come back.

    That round may be an extension of an earlier recovery.
    """
    revised = [one for one in recovery.first.revisions if one.amendment or one.reads is not None]
    if not revised:
        return
    refs, amended = {one.ref for one in revised}, list(recovery.amended())
    tainting, rereads = _what_comes_back(recoveries, recovery, lineage.stream(refs, positions))
    for other in reversed(recoveries.standing()):
        if other is recovery or other.first.kind != "recover":
            continue
        since = [outcome for outcome in (other.first, *other.extensions) if outcome.round > recovery.first.round]
        edits: list[Member | Revision] = [member for outcome in since for member in outcome.members]
        edits += [revision for outcome in since for revision in outcome.revisions]
        builds_on_content = other.first.round > recovery.first.round and (
            any((one.shard, one.offset) in refs for one in edits)
            or rests_on(recoveries, other.first.revisions, amended)
        )
        if builds_on_content or (since and other.id in tainting) or rests_on(recoveries, rereads, edits):
            raise Refused(
                f"the recovery {other.id!r} builds on what {recovery.id!r} amended; nothing was changed. "
                f"Undo {other.id} first."
            )


def _what_comes_back(
    recoveries: RecoveryIndex, undone: Recovery, entries: Iterable[Entry]
) -> tuple[set[str], list[Revision]]:
    """The recoveries that have not seen how the actions would be exposed to them, and the earlier revised reads."""
    tainting: set[str] = set()
    rereads: list[Revision] = []
    for entry in entries:
        action = recoveries.revised(entry, recoveries.round, without=undone).action
        if earlier := recoveries.revisions.reread(entry.ref, undone.first.round - 1):
            # These did not see the view of their moment, which is all that `taints` knows of.
            action = structs.replace(action, reads=())
            latest = recoveries.revisions.reread(entry.ref, recoveries.round)
            if latest and latest[0].recovery is undone:
                rereads.append(earlier[1])
        tainting |= recoveries.taints(action, recoveries.round).keys() - recoveries.decided_by(entry.ref)
    return tainting, rereads


def rests_on(recoveries: RecoveryIndex, revisions: Collection[Revision], edits: Collection[Member | Revision]) -> bool:
    """Whether a rehearsal behind some revisions may have seen an action that is removed or amended by some edits."""
    if not revisions:
        return False
    first_writes: KeyTable[int] = KeyTable()
    for edit in sorted(edits, key=lambda edit: edit.offset):
        # Another recovery's amendment may have given the action a key that this edit does not name.
        others = (one for _, one in recoveries.revisions.standing((edit.shard, edit.offset), recoveries.round))
        for key_ref in (key_ref for one in (edit, *others) for key_ref in one.key_refs()):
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
