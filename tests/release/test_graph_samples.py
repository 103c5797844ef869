"""Threads that earlier releases have saved go on working."""

import shutil

from langgraph_adapter.heal.shop import RIGHT, WRONG, told
from support.graph_sample import shop_in
from support.paths import DATA


def test_a_graph_attached_under_the_first_release_goes_on_and_can_be_healed(tmp_path):
    shutil.unpack_archive(DATA / "graph-1.zip", tmp_path)
    with shop_in(tmp_path) as shop:
        assert shop.texts() == told(WRONG)
        assert shop.say("more $") == f"Echo more {WRONG}"
        report = shop.heal(tools=["note"])
        assert shop.texts() == [*told(RIGHT), "more $", f"Echo more {RIGHT}"]
        assert (shop.notes(), shop.ran, report.effects) == ({"address": "Elm Street", "promise": RIGHT}, ["note"], [])


def test_a_healed_thread_goes_on_and_its_heal_can_be_undone(tmp_path):
    shutil.unpack_archive(DATA / "graph-2.zip", tmp_path)
    with shop_in(tmp_path) as shop:
        assert shop.texts() == [*told(RIGHT), "more $", f"Echo more {RIGHT}"]
        planned = shop.heal(correct={shop.poison(): "none"}, tools=["note"], dry_run=True)
        assert (shop.model_calls, planned.conversations[0].answers[0].after) == (0, "Done: none")
        shop.swarm.undo(shop.swarm.history()[0].id)
        assert shop.texts() == [*told(WRONG), "more $", f"Echo more {RIGHT}"]
