import tempfile

import pytest

from support.worlds import action
from unpoison.sdk.swarm import Swarm


@pytest.mark.slow
def test_the_demo_runs_twice_beside_other_work(embedded):
    embedded.swarm.publish([action("mine", "prices", ("set", "copper", 1))])
    result = embedded.cli("demo", "--json").json
    assert result["ok"] and result["late_step_refused"]
    assert result["steps_during_recovery"] > 0
    removed, amended = (
        {one.removeprefix(result["prefix"]) for one in ids} for ids in (result["removed"], result["report"]["amended"])
    )
    assert (removed, amended) == ({"bill-4", "bill-9"}, {"price-31", "quote-4", "quote-9", "letter-4", "letter-9"})
    assert (result["recover_would_remove"], len(result["report"]["kept"])) == (51, 34)
    assert "OK: all 33 keys are equal" in embedded.cli("demo").stdout
    findings = embedded.cli("findings", "--all", "--json").json["findings"]
    assert {(one["action"].partition("/")[2], one["state"]) for one in findings} == {("price-31", "recovered")}
    assert embedded.swarm.state("prices") == {"copper": 1}
    assert embedded.verify().ok


@pytest.mark.parametrize(
    ("mistake", "differing"),
    [
        (lambda ids: {"reach": "data"}, ["letters"]),
        (lambda ids: {"keep": [ids[0].replace("price-31", "bill-4")]}, ["order 4", "revenue"]),
        (lambda ids: {"actions": [*ids, ids[0].replace("price-31", "count-1")]}, ["kilos sold"]),
    ],
)
def test_the_check_fails_when_a_heal_repairs_too_little_or_too_much(mistake, differing, cli, monkeypatch, tmp_path):
    heal = Swarm.heal
    monkeypatch.setattr(Swarm, "heal", lambda swarm, ids, **how: heal(swarm, **{"actions": ids} | mistake(ids), **how))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert [key for _, key in cli("demo --json", code=1)["differences"]] == differing
    assert not list(tmp_path.iterdir()), "with no UNPOISON_DIR, the demo leaves nothing behind"
