"""How the standing recoveries change one shard's history: the actions that are held out, and those that are amended."""

from collections.abc import Iterator

from unpoison.core.action import Op
from unpoison.core.layout import KeyRef
from unpoison.core.revisions import Revision
from unpoison.core.rounds import Member

Edit = Member | Revision
"""A fold takes its `ops` in place of the record's. A member has none."""
Edits = dict[int, Edit]
"""By offset."""


def differing_offsets(left: Edits, right: Edits) -> set[int]:
    amended = (
        offset
        for offset in left.keys() & right.keys()
        if left[offset] is not right[offset] and Revision in (type(left[offset]), type(right[offset]))
    )
    return {*(left.keys() ^ right.keys()), *amended}


def first_differences(left: Edits, right: Edits) -> dict[KeyRef, int]:
    """For each key, the first offset at which the two may fold different ops."""
    first: dict[KeyRef, int] = {}
    for offset in sorted(differing_offsets(left, right)):
        for edit in (left.get(offset), right.get(offset)):
            for key_ref in edit.key_refs() if edit else ():
                first.setdefault(key_ref, offset)
    return first


def amended_ops(edits: Edits) -> Iterator[tuple[int, KeyRef, Op]]:
    """In log order, each with its offset and its key."""
    for offset in sorted(offset for offset, edit in edits.items() if type(edit) is Revision):
        edit = edits[offset]
        for op in edit.ops:
            yield offset, (edit.partition, op.key), op
