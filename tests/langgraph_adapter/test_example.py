import re
import runpy

import pytest

from support.paths import ROOT

EXAMPLE = str(ROOT / "examples" / "langgraph_refunds.py")
FORK_AND_UNPOISON = {
    "poisoned items in the Store": (6, 0),
    "poisoned threads": (0, 0),
    "independent steps lost": (372, 0),
    "bad refunds not reversed": (5, 0),
    "orders paid twice": (84, 0),
    "emails repeated": (42, 0),
    "orders refunded in the end": (84, 84),
    "requests answered in the end": (171, 171),
}


@pytest.mark.slow
def test_the_example_ends_clean_where_a_fork_does_not(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    shown = capsys.readouterr().out
    assert "found 504 steps later" in shown
    rows = re.findall(r"^([a-zA-Z ]+?) +(\d+) +(\d+)$", shown, re.MULTILINE)
    assert {name: (int(fork), int(ours)) for name, fork, ours in rows} == FORK_AND_UNPOISON


@pytest.mark.servers
def test_the_example_ends_clean_on_kafka(make_world):
    example, swarm = runpy.run_path(EXAMPLE), make_world("servers").swarm
    result = example["day"](example["Shop"](swarm), lambda shop: example["recover"](shop, swarm))
    assert result == {name: ours for name, (_, ours) in FORK_AND_UNPOISON.items()}
