"""A heal is judged by the same run without the poison. HEAL_SEEDS=2000 is the long form, and HEAL_SEED=7 repeats one."""

import os
import time
from collections import Counter
from random import Random

import pytest

import unpoison
from support.model import exact
from support.scripted_swarm import play, work
from unpoison.recovery.heal import healed_history

SEEDS = [int(os.environ["HEAL_SEED"])] if "HEAL_SEED" in os.environ else range(int(os.environ.get("HEAL_SEEDS", 25)))


def right_run(folder, seed, feeds):
    with unpoison.connect(dir=folder) as swarm:
        return play(swarm, seed, feeds), swarm.state()


def counting(swarm, seconds=0):
    runs = Counter()

    @swarm.on_redo("work")
    def handler(step):
        runs[step.id] += 1
        time.sleep(seconds)
        work(step)

    return runs


def differing(left, right):
    return {identity for identity in left if left[identity] != right[identity]}


def check_heal(swarm, seed, right, state):
    dice, wrong = Random(seed), play(swarm, seed, [110])
    before, runs = swarm.state(), counting(swarm, dice.choice((0, 0, 0.008)))
    if dice.random() < 0.5:
        swarm._operator.take_snapshots()
    report = swarm.heal(["feed-0"], correct={"feed-0": 1.1}, strategy=dice.choice(("replay", "rollback")))
    assert exact(swarm.state()) == exact(state)
    assert (set(report.amended), report.removed, report.warnings) == (differing(wrong, right), [], [])
    assert runs.keys() == {*report.kept, *report.amended} - {"feed-0"}
    assert report.rehearsed == len(runs)
    swarm._operator.take_snapshots()
    verified = swarm._operator.verify()
    assert (verified.ok, verified.warnings) == (True, [])
    swarm.undo(report.recovery)
    assert exact(swarm.state()) == exact(before)
    return report


@pytest.mark.parametrize("seed", SEEDS)
def test_a_heal_gives_the_state_of_the_right_run(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("UNPOISON_SHARDS", str(seed % 4 + 1))
    monkeypatch.setattr(healed_history, "_SHORT_HISTORY", (256, 1, 3)[seed % 3])
    right, state = right_run(tmp_path / "right", seed, [1.1])
    with unpoison.connect(dir=tmp_path / "wrong") as swarm:
        check_heal(swarm, seed, right, state)


@pytest.mark.servers
def test_heals_on_servers_give_the_state_of_the_right_run(make_world, tmp_path):
    amended = 0
    for seed in (2, 4):
        right, state = right_run(tmp_path / str(seed), seed, [1.1])
        amended += len(check_heal(make_world("servers").swarm, seed, right, state).amended)
    assert amended > 10


@pytest.mark.parametrize("seed", SEEDS[: max(len(SEEDS) // 2, 1)])
def test_a_second_heal_follows_what_the_first_has_amended(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("UNPOISON_SHARDS", "3")
    first, second = Random(seed).sample((0, 1), 2)
    feeds = [110, 220]
    with unpoison.connect(dir=tmp_path / "wrong") as swarm:
        earlier, states, recoveries = play(swarm, seed, feeds), [swarm.state()], []
        counting(swarm)
        # The last heal amends the poison of the first again.
        for number, (feed, value) in enumerate([(first, 1.1), (second, 2.2), (first, 3.3)]):
            feeds[feed] = value
            right, state = right_run(tmp_path / str(number), seed, feeds)
            report = swarm.heal([f"feed-{feed}"], correct={f"feed-{feed}": value}, keep=[f"feed-{1 - feed}"])
            assert exact(swarm.state()) == exact(state)
            assert (set(report.amended), report.removed) == (differing(earlier, right), [])
            earlier, states, recoveries = right, [*states, state], [*recoveries, report.recovery]
        with pytest.raises(unpoison.Refused, match=f"{recoveries[2]}.* builds on"):
            swarm.undo(recoveries[0])
        for recovery, state in zip(recoveries[::-1], states[-2::-1], strict=True):
            swarm.undo(recovery)
            assert exact(swarm.state()) == exact(state)
