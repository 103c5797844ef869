"""Steps that are too large to publish."""

import json

import pytest

import unpoison
from unpoison.core.action import MAX_ACTION_BYTES, MAX_LINKS, MAX_OPS


def test_limits_refuse_clearly_and_publish_nothing(embedded):
    thread = embedded.swarm.thread("a")
    for write, message in [
        (lambda step: step.set("k", "x" * MAX_ACTION_BYTES), "the limit is 67,108,864"),
        (lambda step: [step.incr("n") for _ in range(MAX_OPS + 1)], "100,001 ops"),
        (lambda step: step.set("k", json.loads("[" * 99 + "]" * 99)), "deeper than 100"),
    ]:
        with pytest.raises(unpoison.Refused, match=message), thread.step() as step:
            write(step)
    with pytest.raises(unpoison.Refused, match="100,000 reads and parents"), embedded.swarm.thread("b").step() as step:
        step.uses(*map(str, range(MAX_LINKS + 1)))
    assert sum(embedded.store.log.ends("actions")) == 0
    with thread.step() as step:
        step.set("k", 1)
