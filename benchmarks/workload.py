"""A swarm's ordinary work: the same actions on every run, and the state that they must lead to."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from unpoison.history.store import Store

Fields = dict[str, Any]
State = dict[str, dict[str, Any]]

ACTION_BYTES = 400
BUSY_PARTITION = "totals"
COUNTER = "steps"

_BATCH_ACTIONS = 5000
_KEYS = 100
_OPEN_THREADS = 50
_THREAD_STEPS = 20
_WORDS = ("order", "refund", "stock", "price", "ship", "late", "paid", "quote", "cart", "tax", "sent", "open", "held")


def fold(state: State, actions: Iterable[Fields], sign: int = 1) -> None:
    """The expected state, kept apart from the product's fold. With `sign` -1, take back sets of new keys and increments."""
    for action in actions:
        keys = state[action["partition"]]
        for op in action["ops"]:
            if op["op"] == "incr":
                keys[op["key"]] = keys.get(op["key"], 0) + sign * op["value"]
            elif sign > 0:
                keys[op["key"]] = op["value"]
            else:
                del keys[op["key"]]


class Workload:
    """Each action follows the last of its thread, reads a key, sets one of 100, and increments its partition's counter.

    `busy_share` of them go to one busy partition, and the rest evenly to `partitions` others, by chance or `in_turn`.
    """

    def __init__(
        self, store: Store, *, partitions: int = 1000, busy_share: float = 0.05, in_turn: bool = False
    ) -> None:
        self.count = 0
        self.bytes = 0
        self.expected: State = defaultdict(dict)
        self._store, self._busy_share, self._in_turn = store, busy_share, in_turn
        self._partitions = [f"customer/{number}" for number in range(partitions)]
        self._random = random.Random(0)
        self._prose = " ".join(self._random.choices(_WORDS, k=20_000))
        self._steps = 0

    def tokens(self) -> list[str]:
        """For each shard, the token that a read would get now."""
        heads = self._store.view.heads()
        return [self._store.layout.token(shard, head.position if head else 0) for shard, head in enumerate(heads)]

    def read(self, partition: str, key: str, tokens: Sequence[str]) -> Fields:
        return {"partition": partition, "key": key, "at": tokens[self._store.layout.shard_of(partition)]}

    def append(self, actions: Sequence[Fields]) -> None:
        """Fill each action's `output` with text up to the usual size, and put it straight on the log."""
        records = []
        for action in actions:
            padded = {"agent": "clerk", **action, "output": ""}
            start = self._random.randrange(len(self._prose) - ACTION_BYTES)
            padded["output"] = self._prose[start : start + max(ACTION_BYTES - len(msgspec.json.encode(padded)), 0)]
            partition = action["partition"]
            records.append((self._store.layout.shard_of(partition), partition, msgspec.json.encode(padded)))
        self._store.log.append("actions", records)
        fold(self.expected, actions)
        self.count += len(records)
        self.bytes += sum(len(data) for _, _, data in records)

    def fill(self, total: int) -> None:
        """Add ordinary actions until the log has `total`, and wait until the view shows them."""
        store = self._store
        while self.count < total:
            before, tokens = store.log.ends("actions"), self.tokens()
            self.append([self._action(tokens) for _ in range(min(_BATCH_ACTIONS, total - self.count))])
            # One batch ahead of the journal keeps it busy, and keeps the tokens recent.
            store.catch_up(before)
        store.catch_up()

    def _action(self, tokens: Sequence[str]) -> Fields:
        chance, number = self._random, self._steps
        self._steps += 1
        turn, seat = divmod(number, _OPEN_THREADS)
        partition = (
            self._partitions[number % len(self._partitions)] if self._in_turn else chance.choice(self._partitions)
        )
        action: Fields = {
            "id": f"a{number}",
            "partition": BUSY_PARTITION if chance.random() < self._busy_share else partition,
            "thread": f"run-{turn // _THREAD_STEPS}-{seat}",
            "kind": "tool_result",
            "name": "quote",
            "reads": [self.read(chance.choice(self._partitions), f"item/{chance.randrange(_KEYS)}", tokens)],
            "ops": [
                {"op": "set", "key": f"item/{chance.randrange(_KEYS)}", "value": number},
                {"op": "incr", "key": COUNTER, "value": 1},
            ],
        }
        if turn % _THREAD_STEPS:
            action["follows"] = f"a{number - _OPEN_THREADS}"
        return action
