import random

import pytest

import unpoison
from worlds import action


def test_an_export_imports_as_the_same_state_and_dependences(world, tmp_path):
    swarm, chance, ids = world.swarm, random.Random(1), []
    sent = []
    email = swarm.effect(key=lambda: "email", name="email")(lambda: sent.append(1))
    threads = [swarm.thread(f"agent{n}") for n in range(12)]
    swarm.publish([action("large", "p0", ("set", "large", "x\n" * 200_000)), action("bad", "p0", ("explode", "k", 1))])
    for number in range(40):
        # The outer step's reads go stale while the inner one writes.
        first, second = chance.sample(threads, 2)
        with first.step(partition=f"p{chance.randrange(5)}") as outer:
            outer.get(chance.choice("ab"), partition=f"p{chance.randrange(5)}")
            if number % 8 == 0:
                outer.scan("a", partition=f"p{chance.randrange(5)}")
            with second.step(partition=f"p{chance.randrange(5)}") as inner:
                chance.choice([inner.set, inner.set, inner.incr])(chance.choice("ab"), 2**70 + number)
            outer.set(chance.choice("ab"), number)
        ids += [outer.id, inner.id]
    with swarm.thread("mail").step():
        email()
    swarm.publish([action("poison", "p0", ("set", "a", "BAD"))])
    swarm.recover(["poison"])

    file = tmp_path / "history.jsonl"
    assert world.cli("export", file, "--json").json == {"exported": 84}
    assert "exists already" in world.cli("export", file, code=1).stderr
    copy = {"UNPOISON_KAFKA": "", "UNPOISON_DIR": str(tmp_path / "copy"), "UNPOISON_SHARDS": "3"}
    assert world.cli("import", file, "--json", **copy).json["applied"] == 84
    with unpoison.connect(dir=tmp_path / "copy") as imported:
        assert imported.state() == swarm.state()
        for identity in ids[::2] + ids[1::6]:
            removed = [set(one.plan([identity], reach="data", explain=False).removed) for one in (swarm, imported)]
            assert removed[0] == removed[1]
        with imported.thread("mail").step():
            imported.effect(key=lambda: "email", name="email")(lambda: pytest.fail("sent twice"))()
