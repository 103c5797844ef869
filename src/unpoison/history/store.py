"""One swarm's log, view and objects, and the waiting that everyone does on them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from unpoison.core.errors import Unavailable
from unpoison.core.layout import Layout, Positions, RecordRef
from unpoison.core.redaction import Redact
from unpoison.core.verdicts import Verdict
from unpoison.history import sealed
from unpoison.storage.clock import Clock
from unpoison.storage.log import Log
from unpoison.storage.objects import Objects
from unpoison.storage.view import View


class _Identity(msgspec.Struct, kw_only=True):
    v: int = 1
    log: str
    shards: int


@dataclass
class Store:
    log: Log
    view: View
    objects: Objects
    clock: Clock = field(default_factory=Clock)
    timeout_seconds: float = 30
    drive: Callable[[], bool] | None = None
    """Embedded, whoever waits for the view runs the journal. Returns whether a shard moved."""
    fold_now: Callable[[RecordRef, bytes], Verdict | None] | None = None
    """Embedded, a publisher hands its record straight to the journal, and most often gets the verdict at once."""
    redact: Redact | None = None

    @property
    def layout(self) -> Layout:
        return self.log.layout

    def at(self, shard: int, position: int) -> Positions:
        """Positions that ask nothing of the other shards."""
        return (0,) * shard + (position,) + (0,) * (self.layout.shards - shard - 1)

    def bind(self) -> None:
        """Record the log's identity beside its history, or check that it is the one recorded."""
        self.log.check()
        layout = self.layout
        if (stored := sealed.load(self.objects, "identity", _Identity)) is None:
            stored = sealed.decide(self.objects, "identity", _Identity(log=layout.log, shards=layout.shards))
        if (stored.log, stored.shards) != (layout.log, layout.shards):
            raise Layout(stored.log, stored.shards).changed(layout.log, layout.shards)

    def recorded_layout(self) -> Layout | None:
        stored = sealed.load(self.objects, "identity", _Identity)
        return Layout(stored.log, stored.shards) if stored else None

    def reached(self, shard: int, position: int, timeout_seconds: float) -> bool:
        """Whether the view of a shard gets to `position` in time."""
        deadline = self.clock.ticks() + timeout_seconds
        while True:
            busy = self.drive is not None and self.drive()
            left = max(deadline - self.clock.ticks(), 0)
            if self.view.wait(shard, position, 0 if busy else min(left, 0.005 if self.drive else 1)):
                return True
            if not left:
                return False

    def catch_up(self, positions: Positions | None = None) -> Positions:
        """Wait until the view shows all of `positions`, by default the log's end. Fails only if a journal stands still."""
        positions = self.log.ends("actions") if positions is None else positions
        for shard, (head, position) in enumerate(zip(self.view.heads(), positions, strict=True)):
            if head is None or head.position < position:
                self.wait_for(shard, position)
        return positions

    def wait_for(self, shard: int, position: int) -> None:
        last = None
        # The first wait is short, so that the position from which progress counts is known early.
        patience = min(self.timeout_seconds, 1)
        while not self.reached(shard, position, patience):
            head = self.view.heads()[shard]
            if (now := head.position if head else 0) == last:
                raise Unavailable(
                    f"the view of shard {shard} has stood at position {now} for {self.timeout_seconds:g} s, short of "
                    f"{position}. What was published is safe in the log. Check that a journal runs."
                )
            last, patience = now, self.timeout_seconds

    def close(self) -> None:
        self.view.close()
        self.log.close()
