"""The workload as an aggregate of the `eventsourcing` package, which finds it again by this module's name."""

from eventsourcing.domain import Aggregate, event


class Tally(Aggregate):
    def __init__(self) -> None:
        self.steps = 0
        self.items: dict[str, int] = {}

    @event("Counted")
    def count(self, key: str, value: int, note: str) -> None:
        self.items[key] = value
        self.steps += 1
