"""The histories of `data/recovery.json`, each with its right result."""

import json

import pytest

from support.paths import DATA

CASES = json.loads((DATA / "recovery.json").read_text())


@pytest.mark.parametrize("strategy", ["replay", "rollback"])
@pytest.mark.parametrize("name", CASES)
def test_case(world, name, strategy):
    swarm, recoveries = world.swarm, []
    for step in CASES[name]:
        if "import" in step:
            assert [problem.id for problem in swarm.publish(step["import"]).refused] == step["refused"]
        elif "snapshot" in step:
            assert world.command("snapshot")["snapshots"]
        elif "recover" in step:
            plan = swarm.plan(step["recover"], reach=step["reach"])
            report = swarm.recover(step["recover"], reach=step["reach"], strategy=strategy)
            assert report.removed == step["removed"]
            assert (report.removed, report.changes, report.strategy) == (plan.removed, plan.changes, strategy)
            recoveries.append(report.recovery)
        else:
            world.command("undo", recovery=recoveries[step["undo"]], strategy=strategy)
        if "state" in step:
            assert swarm.state() == step["state"]
    verification = world.verify()
    assert (verification.differences, verification.warnings) == ([], [])
