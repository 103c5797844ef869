"""Where the view stands now, and the way there from earlier positions."""

from collections.abc import Iterator

from unpoison.core.errors import Unavailable
from unpoison.core.layout import Positions
from unpoison.history.round_store import RoundStore
from unpoison.history.store import Store

_STRIDE_RECORDS = 2000


def current_positions(store: Store, rounds: RoundStore, *, whole_log: bool = True) -> Positions:
    """Where the view stands, once it has applied every committed round and, if asked, all that is in the log."""
    if whole_log:
        store.catch_up()
    heads = store.view.heads()
    recoveries = rounds.refresh()
    if last := recoveries.outcomes.get(recoveries.round):
        behind = [shard for shard, head in enumerate(heads) if head is None or head.round < last.round]
        for shard in behind:
            store.wait_for(shard, last.barriers[shard] + 1)
        if behind:
            return current_positions(store, rounds, whole_log=False)
    if any(head is None or head.position < head.ready_at for head in heads):
        raise Unavailable("the view is being rebuilt. Try again shortly.")
    return tuple(head.position for head in heads if head)


def strides(start: Positions, end: Positions) -> Iterator[tuple[Positions, Positions]]:
    """The way from some positions to later ones, in steps that fit in memory."""
    if any(there < here for here, there in zip(start, end, strict=True)):
        raise Unavailable("the view has fallen back and is being rebuilt. Try again shortly.")
    while start != end:
        step = tuple(min(here + _STRIDE_RECORDS, there) for here, there in zip(start, end, strict=True))
        yield start, step
        start = step
