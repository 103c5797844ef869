"""Healed work outlasts its history, and a heal works beside history that is pruned."""

import pytest

from support.aging import Aging
from support.shop import Shop
from unpoison import Refused, Tainted


@pytest.mark.parametrize("mode", ["embedded", "servers"])
def test_amendments_stay_when_their_history_is_pruned(mode, make_world, monkeypatch):
    aging = Aging(make_world, mode, monkeypatch)
    shop, swarm = Shop(aging.swarm), aging.swarm
    shop.teach("order", lambda step: step.append("orders", [step.get("eur", partition="rates"), shop.pay(step.id, 5)]))
    shop.feed()
    clerk = swarm.thread("clerk")
    shop.do("order", "old", thread=clerk)
    shop.do("check", "kept", thread=clerk)
    shop.do("quote", "quote", 3)
    first = shop.heal()
    aging.work(70)
    aging.age()
    healed = {"orders": [[2, "receipt old"]], "has rate": True, "quote/3": 6}
    assert shop.state() == healed
    with pytest.raises(Refused, match="stands for good"):
        swarm.undo(first.recovery)
    with pytest.raises(Refused, match="'poison'"):
        shop.heal(3)
    with pytest.raises(Tainted):
        shop.do("check", "late", thread=clerk)

    # Both strategies, and the rehearsals, must start from the amended values, which only a snapshot holds now.
    shop.teach("count", lambda step: step.set("seen", [step.get("orders"), step.get("eur", partition="rates")]))
    for strategy in ("replay", "rollback"):
        shop.feed(id=strategy)
        shop.do("count", f"count/{strategy}")
        shop.do("order", f"order/{strategy}")
        poisoned, report = shop.state(), swarm.heal([strategy], strategy=strategy)
        healed |= {"seen": [healed["orders"], 2], "orders": [*healed["orders"], [2, f"receipt order/{strategy}"]]}
        assert (shop.state(), report.removed, report.warnings) == (healed, [strategy], [])

    aging.lose_view()
    assert (shop.state(), swarm.state("rates"), aging.world.verify().ok) == (healed, {"eur": 2}, True)
    swarm.undo(report.recovery)
    assert (shop.state(), len(shop.paid), shop.refunded) == (poisoned, 3, [])


def test_a_step_that_reads_its_thread_s_pruned_start_is_removed_and_the_report_says_why(make_world, monkeypatch):
    aging = Aging(make_world, "embedded", monkeypatch)
    shop = Shop(aging.swarm)
    shop.teach("recall", lambda step: step.set("steps", len(step.history)))
    clerk = shop.swarm.thread("clerk")
    shop.do("check", "old", thread=clerk)
    aging.work(200)
    aging.age()
    shop.feed()
    shop.do("quote", "quote", 3, clerk)
    shop.do("recall", "recall", thread=clerk)
    report = shop.heal()
    assert (report.amended, report.removed) == (["poison", "quote"], ["recall"])
    assert "older than the history that is kept" in report.reasons["recall"]
