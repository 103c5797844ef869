import json
import sys
import tempfile

import pytest

from support.worlds import action
from unpoison.cli import main
from unpoison.sdk.swarm import Swarm

REMOVED = {"price-31", "quote-4", "quote-5", "letter-4", "letter-5", "booking-4", "booking-5"}


@pytest.mark.slow
def test_the_demo_runs_twice_beside_other_work(embedded):
    embedded.swarm.publish([action("mine", "prices", ("set", "copper", 1))])
    result = embedded.cli("demo", "--json").json
    assert result["ok"] and result["late_step_refused"]
    assert result["steps_during_recovery"] > 0
    assert {one.removeprefix(result["prefix"]) for one in result["removed"]} == REMOVED
    assert "OK: all 10 keys are equal" in embedded.cli("demo").stdout
    findings = embedded.cli("findings", "--all", "--json").json["findings"]
    assert [(one["action"].partition("/")[2], len(one["held_by"])) for one in findings] == [("price-31", 1)] * 2
    assert embedded.swarm.state("prices") == {"copper": 1}
    assert embedded.verify().ok


@pytest.mark.parametrize(("reach", "key"), [("data", "letters"), ("context", "revenue")])
def test_the_check_fails_when_a_recovery_removes_too_little_or_too_much(reach, key, monkeypatch, capsys, tmp_path):
    recover = Swarm.recover

    def wrongly(swarm, actions, **options):
        if key == "revenue":
            actions = [*actions, actions[0].replace("price-31", "booking-1")]
        return recover(swarm, actions, reach=reach, **options)

    monkeypatch.setattr(Swarm, "recover", wrongly)
    monkeypatch.setattr(sys, "argv", ["unpoison", "demo", "--json"])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as ending:
        main()
    assert ending.value.code == 1
    assert [found for _, found in json.loads(capsys.readouterr().out)["differences"]] == [key]
    assert not list(tmp_path.iterdir()), "with no UNPOISON_DIR, the demo leaves nothing behind"
