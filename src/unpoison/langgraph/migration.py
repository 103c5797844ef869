"""Moving a Store's items into the view, and out again."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

from langgraph.store.base import BaseStore, Item, PutOp

from unpoison.client import producer
from unpoison.client.reader import read_prefix
from unpoison.core.action import Action, Op
from unpoison.core.errors import Refused
from unpoison.core.own_partitions import OWN
from unpoison.core.values import simplified, to_plain, whole_text
from unpoison.history.store import Store
from unpoison.langgraph import items
from unpoison.langgraph.items import Stored, Vector
from unpoison.sdk.step import timestamp

_PAGE = 500


def publish_all(store: Store, actions: Sequence[Action]) -> None:
    records = [producer.record_of(store, action) for action in actions]
    for action, record, offset in zip(actions, records, store.log.append("actions", records), strict=True):
        if (verdict := producer.verdict_of(store, (record[0], offset))).status == "refused":
            raise Refused(f"the action {action.id!r} was refused as {verdict.explain()}")


def _all(former: BaseStore) -> dict[str, Item]:
    """In one query: pages have no stable order among items of the same second."""
    limit = 10_000
    while len(found := former.search((), limit=limit, refresh_ttl=False)) == limit:
        limit *= 10
    return {whole_text(items.key_of(item.namespace, item.key)): item for item in found}


def _pages(names: list[str]) -> Iterator[list[str]]:
    return (names[start : start + _PAGE] for start in range(0, len(names), _PAGE))


def _seen(partition: str) -> str:
    return f"{OWN}langgraph/taken/{partition}"


def _note(store: Store, partition: str, names: list[str]) -> None:
    ops = tuple(Op("set", name, 1) for name in names)
    publish_all(store, [Action(v=1, id=store.clock.secret()[:20], partition=_seen(partition), agent="attach", ops=ops)])


def take_over(
    store: Store, partition: str, former: BaseStore, embed: Callable[[list[PutOp]], list[list[Vector]]]
) -> None:
    """Each item is taken once, so what has since been changed, deleted or removed stays so. Each is an action to name."""
    if not (found := _all(former)):
        return
    seen = read_prefix(store, _seen(partition), "")[1]
    fresh = [name for name in found if name not in seen]
    present = read_prefix(store, partition, "")[1] if fresh else {}
    values = {name: to_plain(found[name].value, f"the Store's item {name!r}", simplified) for name in fresh}
    for page in _pages(fresh):
        names, actions = [name for name in page if name not in present], []
        puts = [PutOp(found[name].namespace, found[name].key, found[name].value) for name in names]
        for name, vectors in zip(names, embed(puts), strict=True):
            # SqliteStore's times are in UTC, and do not say so.
            created, updated = map(items.aware, (found[name].created_at, found[name].updated_at))
            identity = hashlib.sha256(f"{partition}\0{name}".encode()).hexdigest()[:20]
            action = Action(v=1, id=identity, partition=partition, agent="attach", kind="taken_over")
            action.ops = (Op("set", name, Stored(1, values[name], created, updated, None, vectors)),)
            action.time = timestamp(store)
            actions.append(action)
        # The items first: after a crash, or in a second process, their ids make them duplicates.
        if actions:
            publish_all(store, actions)
        _note(store, partition, page)


def hand_back(store: Store, partition: str, former: BaseStore) -> None:
    """Make the former Store hold what the view holds, and keep the items that it has gained by itself."""
    store.catch_up()
    kept = {name: items.stored_of(name, data) for name, data in read_prefix(store, partition, "")[1].items()}
    for page in _pages(list(kept)):
        _note(store, partition, page)
        shown = ((items.item_of(name, kept[name]), kept[name].index) for name in page)
        former.batch(
            [PutOp(one.namespace, one.key, one.value, None if index is True else index) for one, index in shown]
        )
    seen = read_prefix(store, _seen(partition), "")[1]
    gone = [item for name, item in _all(former).items() if name in seen and name not in kept]
    former.batch([PutOp(item.namespace, item.key, None) for item in gone])
