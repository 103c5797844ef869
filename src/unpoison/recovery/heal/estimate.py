"""What a heal would have to do, guessed from the recorded content alone. No handler runs."""

from collections.abc import Collection
from dataclasses import dataclass

from unpoison.core.causality import causal_order
from unpoison.core.layout import RecordRef
from unpoison.core.verdicts import Entry
from unpoison.recovery.heal.evidence import given_out
from unpoison.recovery.judges.trace import traces


@dataclass(frozen=True)
class Estimate:
    carriers: int
    reruns: list[Entry]


class Estimator:
    def __init__(self, poison: Collection[Entry]) -> None:
        self._named = {entry.ref for entry in poison}
        given = traces(entry.action.input for entry in poison)
        self._marks = traces(value for entry in poison for value in given_out(entry.action)) - given
        self._carries: dict[RecordRef, bool] = {}

    def _is_carrier(self, entry: Entry) -> bool:
        if entry.ref not in self._carries:
            content = [entry.action.input, *given_out(entry.action)]
            self._carries[entry.ref] = bool(self._marks) and not self._marks.isdisjoint(traces(content))
        return self._carries[entry.ref]

    def of(self, entries: Collection[Entry], *, with_context: bool) -> Estimate:
        """A step is taken to change if it used the poison itself or carries its content. Any other comes out the same."""
        order = causal_order(entries)
        changed, exposed, reruns = set(self._named), set[str](), []
        for entry in order.entries:
            action, needs = entry.action, order.needs[entry.ref]
            if entry.ref in self._named:
                exposed.add(action.id)
            elif self._is_carrier(entry) or needs & changed or (with_context and action.follows in exposed):
                exposed.add(action.id)
                changed.update([entry.ref] if self._is_carrier(entry) or needs & self._named else [])
                reruns += [entry] if entry.is_step and not (action.is_tool_call or action.is_from_a_person) else []
        carriers = sum(entry.is_step and entry.ref not in self._named and self._is_carrier(entry) for entry in entries)
        return Estimate(carriers, reruns)
