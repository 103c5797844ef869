"""A connection to one swarm."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import msgspec

from unpoison.core.commands import Recover, Target, build
from unpoison.core.errors import Refused
from unpoison.core.plans import Plan, Report, Strategy
from unpoison.core.reach import Reach
from unpoison.core.values import from_stored, to_plain
from unpoison.sdk import operating
from unpoison.sdk.publishing import Published, Publisher
from unpoison.sdk.reading import read_all, read_key, read_prefix
from unpoison.sdk.step import name_of
from unpoison.sdk.thread import Thread
from unpoison.storage.store import Store


def _ids(actions: Iterable[str]) -> list[str]:
    return [actions] if isinstance(actions, str) else list(actions)


class Swarm:
    """Made by `unpoison.connect()`. One connection may serve many Python threads."""

    def __init__(self, store: Store, close: Callable[[], None]) -> None:
        self._store, self._close = store, close

    def thread(self, agent: str, *, partition: str | None = None, resume: str | None = None) -> Thread:
        """A new thread, or the one with the id `resume`. Its steps write to `partition`, by default the agent's name."""
        return Thread(self._store, agent, partition, resume)

    def state(self, partition: str | None = None) -> dict[str, Any]:
        """One partition's keys and values, or those of every partition by its name. Not a recorded read."""
        if partition is None:
            return {name: _decoded(keys) for name, keys in sorted(read_all(self._store))}
        return _decoded(read_prefix(self._store, name_of(partition, "partition"), "")[1])

    def peek(self, key: str, default: Any = None, *, partition: str) -> Any:
        """One value. Not a recorded read."""
        _, data = read_key(self._store, (name_of(partition, "partition"), name_of(key, "key")))
        return default if data is None else from_stored(data)

    def publish(self, actions: Iterable[Mapping[str, Any]]) -> Published:
        """Publish many actions, given as in an `actions` file, and wait for their verdicts only at the end."""
        publisher = Publisher(self._store)
        for number, action in enumerate(actions, 1):
            try:
                if not isinstance(action, Mapping):
                    raise Refused(f"it is a {type(action).__qualname__}, not a mapping")
                publisher.add(number, to_plain(action, "the action"))
            except Refused as error:
                publisher.refuse(number, str(error))
        return publisher.finish()

    def plan(self, actions: Iterable[str], *, reach: Reach = "context", partition: str | None = None) -> Plan:
        """What `recover` would remove and change. Changes nothing."""
        return operating.plan(self._store, build(Target, actions=_ids(actions), reach=reach, partition=partition))

    def recover(
        self,
        actions: Iterable[str],
        *,
        reach: Reach = "context",
        partition: str | None = None,
        strategy: Strategy | None = None,
        max_removed: int | None = None,
        why: str = "",
    ) -> Report:
        """Take the actions and their dependents out of state. Returns once the view shows it."""
        fields = {
            "actions": _ids(actions),
            "reach": reach,
            "partition": partition,
            "strategy": strategy,
            "max_removed": max_removed,
        }
        command = build(Recover, **operating.envelope(self._store, why=why), **fields)
        return msgspec.convert(operating.order(self._store, command), Report)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def _decoded(keys: dict[str, bytes]) -> dict[str, Any]:
    return {key: from_stored(data) for key, data in keys.items()}
