"""The promises under simulated faults. SIMULATION_SEEDS=10000 is the long form, and SIMULATION_SEED=7 repeats one.

`pytest -rP` shows how often each fault and case came up.
"""

import os
import subprocess
import sys
from collections import Counter

import pytest

from simulation.faults import ANY_CALL, DURABLE_STEP
from simulation.mutants import MUTANTS
from simulation.referee import REFUSALS, Broken
from simulation.run import simulate
from support.paths import ROOT

SEEDS = int(os.environ.get("SIMULATION_SEEDS", "300"))
BLOCKS = [range(first, min(first + 300, SEEDS)) for first in range(0, SEEDS, 300)]
if only := os.environ.get("SIMULATION_SEED"):
    BLOCKS = [range(int(only), int(only) + 1)]

CASES = [
    *(ANY_CALL | DURABLE_STEP),
    *("forged barrier", "copied barrier", "repeated barrier", "read of a trimmed log"),
    *("two live journals", "two live snapshotters", "two live replayers", "commit moved", "commit unstaged"),
    *(f"round: {kind}" for kind in ("recover", "undo", "extend", "prune", "aborted")),
    *(f"verdict: {kind}" for kind in ("applied", "duplicate", "invalid", "tainted")),
    *("strategy: replay", "strategy: rollback", "command done", "command failed", "warning of an overlap"),
    *("kept", "kept with its step", "kept, then removed", "amended", "amended again", "amended, then removed"),
    *(f"{kind} with an amendment, by {way}" for kind in ("recover", "undo") for way in ("replay", "rollback")),
    *("late work on a kept or amended action", "late read of an amended key", "resumed thread", "resumed thread swept"),
    *("extension of a recovery that keeps or amends", "resumed thread after a plain recovery"),
    *(f"refusal: {kind}" for kind in REFUSALS),
    *(f"{service} crash in a round that keeps or amends" for service in ("journal", "replayer")),
    *(f"crash {when} the commit of such a round" for when in ("before", "after")),
    *("snapshot of an amendment", "pruned amendment"),
]


def test_a_few_seeds_keep_every_promise():
    assert sum(simulate(seed).faults.fired["round: recover"] for seed in range(20))


@pytest.mark.parametrize("seeds", BLOCKS, ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
@pytest.mark.slow
def test_seeds_keep_every_promise(seeds):
    fired = Counter()
    for seed in seeds:
        fired += simulate(seed).faults.fired
    print(dict(sorted(fired.items())))
    if len(seeds) >= 300:
        assert [case for case in CASES if not fired[case]] == []


def breaks(seeds, *, wrong_answer):
    for seed in seeds:
        try:
            simulate(seed)
        except Broken as broken:
            if broken.promise != "online" or not wrong_answer:
                yield seed


@pytest.mark.parametrize("mutant", MUTANTS)
@pytest.mark.slow
def test_leaving_out_a_rule_breaks_a_promise(mutant):
    with pytest.MonkeyPatch.context() as patch:
        MUTANTS[mutant](patch)
        # A copied barrier that takes a shard back to an old round stops the replayer before the model gets to judge.
        seed = next(breaks(range(1000), wrong_answer=mutant != "outcome at any offset"), None)
    assert seed is not None
    simulate(seed)


@pytest.mark.slow
def test_a_seed_repeats_exactly_whatever_the_hash_seed():
    code = "from simulation.run import simulate; print([simulate(seed).fingerprint for seed in range(8)])"
    env = os.environ | {"PYTHONHASHSEED": "1"}
    other = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "tests", env=env, text=True)
    here = [simulate(seed).fingerprint for seed in range(8)]
    assert other.strip() == str(here)
    assert len(set(here)) == 8
