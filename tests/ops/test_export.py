import json
import os
import random
from contextlib import ExitStack
from itertools import pairwise, product

import msgspec
import pytest

import unpoison
from support.worlds import action
from unpoison.client.reader import read_key
from unpoison.core.progress import quiet
from unpoison.history.positions import current_positions
from unpoison.history.round_store import RoundStore
from unpoison.ops.export import Export


@pytest.mark.slow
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
    count = world.cli("export", file, "--json").json["exported"]
    assert count == 84 + file.read_text().count('"stand_in"')
    assert "exists already" in world.cli("export", file, code=1).stderr
    copy = {"UNPOISON_KAFKA": "", "UNPOISON_DIR": str(tmp_path / "copy"), "UNPOISON_SHARDS": "3"}
    assert world.cli("import", file, "--json", **copy).json["applied"] == count
    with unpoison.connect(dir=tmp_path / "copy") as imported:
        assert imported.state() == swarm.state()
        for identity in ids[::2] + ids[1::6]:
            removed = [set(one.plan([identity], reach="data", explain=False).removed) for one in (swarm, imported)]
            assert removed[0] == removed[1]
        with imported.thread("mail").step():
            imported.effect(key=lambda: "email", name="email")(lambda: pytest.fail("sent twice"))()


def exported(swarm):
    store = swarm._store
    rounds = RoundStore(store)
    positions = current_positions(store, rounds)
    return [
        json.loads(msgspec.json.encode(line)) for line in Export(store, rounds.recoveries, positions).actions(quiet)
    ]


def tangle(swarm, chance):
    """Stale reads, late links, refusals, narrow recoveries and undos."""
    store, ids, standing, tokens = swarm._store, [], [], []
    for number in range(40):
        source = f"p{chance.randrange(3)}"
        tokens.append({"partition": source, "at": read_key(store, (source, ""))[0]})
        named = chance.choice([{"key": "a"}, {"key": "b"}, {"prefix": ""}])
        op = chance.choice(["set", "set", "incr", "incr", "delete", "explode"])
        links = chance.choice(
            [{"reads": [chance.choice(tokens[-4:]) | named]}] * 3
            + [{"parents": [f"a{chance.randrange(40)}"]}, {"follows": f"a{number - 1}"}, {}]
        )
        ids.append(f"a{number}")
        swarm.publish([action(ids[-1], f"p{chance.randrange(3)}", (op, chance.choice("ab"), number), **links)])
        if number % 6 == 5:
            if standing and chance.random() < 0.4:
                swarm.undo(standing.pop(chance.randrange(len(standing))))
            else:
                standing.append(
                    swarm.recover([chance.choice(ids[-4:])], reach=chance.choice(["only", "data"])).recovery
                )


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXPORT_SEEDS", "3"))))
@pytest.mark.slow
def test_dependence_through_refused_removed_and_restored_actions_survives_an_export(tmp_path, seed):
    with unpoison.connect(dir=tmp_path / "a") as swarm:  # Closing it finishes the sweep.
        tangle(swarm, random.Random(seed))
    with ExitStack() as opened:
        swarm, *copies = (opened.enter_context(unpoison.connect(dir=tmp_path / name)) for name in "abc")
        live = {line["id"] for line in exported(swarm) if line["partition"].startswith("p")}
        for source, copy in pairwise([swarm, *copies]):
            assert copy.publish(exported(source)).refused == []
            assert copy.state() == swarm.state()
            for identity, reach in product(sorted(live), ["data", "context"]):
                ours, theirs = (one.plan([identity], reach=reach, explain=False) for one in (swarm, copy))
                assert (set(ours.removed) & live, ours.changes) == (set(theirs.removed), theirs.changes)


def test_stale_reads_of_a_counter_export_in_linear_size_and_stay_reads(tmp_path):
    with unpoison.connect(dir=tmp_path / "a") as swarm, unpoison.connect(dir=tmp_path / "b") as copy:
        layout = swarm._store.layout
        reads = [{"key": "n", "at": layout.token(layout.shard_of("p"), max(n - 1, 0))} for n in range(300)]
        swarm.publish(action(f"a{n}", "p", ("incr", "n", 1), reads=[read]) for n, read in enumerate(reads))
        lines = exported(swarm)
        assert sum(len(line.get("parents", ())) for line in lines) <= 300
        copy.publish(lines)
        assert copy.plan(["a290"], explain=False).steps == swarm.plan(["a290"], explain=False).steps
        assert copy.plan(["a290"], ignore=[("p", "n")], explain=False).removed == ["a290"]


def test_an_export_warns_of_compensations_that_stay_behind(embedded, tmp_path):
    swarm = embedded.swarm
    charge = swarm.effect(key=lambda: "charge", name="charge", undo=lambda record: None)(lambda: 1)
    with swarm.thread("shop").step() as step:
        charge()
    swarm.recover([step.id], compensate="hold")
    assert "1 removed effect" in embedded.cli("export", tmp_path / "history.jsonl").stderr
