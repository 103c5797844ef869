"""Rollback corrects a counter's snapshot instead of folding its whole history, but only where that is exact."""

import random

import pytest

from support.worlds import action
from unpoison.history import rollback

ODD = [
    ("incr", 0.1),
    ("incr", 2**70),
    ("set", 5),
    ("set", "text"),
    ("set", 0.5),
    ("delete",),
    ("append", 1),
    ("merge", 7),
]


@pytest.mark.parametrize("seed", range(3))
def test_corrected_counters_equal_a_fresh_fold(embedded, monkeypatch, seed):
    corrected, counted_bases = [], rollback.counted_bases

    def counting(*arguments):
        bases = counted_bases(*arguments)
        corrected.extend(bases.values)
        return bases

    monkeypatch.setattr(rollback, "LONG_HISTORY", 2)
    monkeypatch.setattr(rollback, "counted_bases", counting)
    chance, swarm, ids, standing = random.Random(seed), embedded.swarm, [], []

    def op():
        name, *value = chance.choice(ODD) if chance.random() < 0.05 else ("incr", chance.randint(-9, 9))
        return name, f"k{chance.randrange(12)}", *value

    for _ in range(12):
        fresh = [f"a{len(ids) + number}" for number in range(15)]
        swarm.publish(action(identity, "p", op(), op()) for identity in fresh)
        ids += fresh
        if chance.random() < 0.6:
            embedded.command("snapshot")
        if standing and chance.random() < 0.4:
            swarm.undo(standing.pop(chance.randrange(len(standing))))
        else:
            standing.append(swarm.recover(chance.sample(ids, 8), strategy="rollback").recovery)
        assert embedded.verify().differences == []
    assert len(corrected) > 20
