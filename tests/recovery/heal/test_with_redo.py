"""A heal leaves to `redo` the steps that must run for real, and all that needs their work."""

import pytest

from support.shop import Shop


def rate(step):
    return step.get("eur", partition="rates")


def paying(shop):
    def pay(step):
        step.output = 80 * (rate(step) if step.input == "paris" else 1)
        shop.pay(step.input, step.output)
        step.set("revenue", step.get("revenue", 0) + step.output)

    shop.teach("pay", pay)
    shop.feed()
    thread = shop.swarm.thread("clerk")
    shop.do("pay", "paris", "paris", thread)
    return thread


def test_what_needs_the_work_of_a_step_that_awaits_redo_is_redone_too(world):
    shop = Shop(world.swarm)
    paying(shop)
    shop.teach("scan", lambda step: step.set("seen", step.scan("copy/")))
    shop.teach("double", lambda step: step.set("double", 2 * step.get("revenue")))
    shop.do("double", "raises")
    shop.do("pay", "boston", "boston")
    shop.do("copy", "copy", "revenue")
    shop.do("scan", "scan")
    report = shop.heal()
    assert (report.amended, report.removed) == (["poison"], ["paris", "raises", "boston", "copy", "scan"])
    assert report.reasons["scan"] == "it needs the work of 'copy', which awaits `redo`"
    (warning,) = report.warnings
    assert "the state is incomplete until `redo` has run 'paris'" in warning
    assert shop.swarm.redo(report.recovery).redone == report.removed
    assert shop.state() == {"revenue": 240, "double": 320, "copy/revenue": 240, "seen": {"copy/revenue": 240}}
    assert shop.paid == [("paris", 88000), ("boston", 80), ("paris", 160)]


def test_a_step_that_comes_out_the_same_without_that_work_is_kept_and_named(shop):
    paying(shop)
    shop.teach("audit", lambda step: step.set("in range", 100 < step.get("revenue", 0) < 200))
    shop.do("audit", "audit")
    report = shop.heal()
    assert report.kept == ["audit"]
    assert "the rehearsals of 'audit' went without the work of a step that awaits `redo`" in report.warnings[1]


def test_a_redone_step_takes_its_original_s_place_in_the_thread_s_history(shop):
    thread = paying(shop)
    shop.teach("total", lambda step: step.set(step.id[:4], sum(one.output or 0 for one in step.history) * rate(step)))
    shop.do("check", "check", thread=thread)
    shop.do("total", "total", thread=thread)
    report = shop.heal()
    assert (report.kept, shop.swarm.redo(report.recovery).redone) == (["check"], ["paris", "total"])
    shop.do("total", "next", thread=shop.swarm.thread("clerk", resume=thread.id))
    assert (shop.state()["redo"], shop.state()["next"]) == (320, 320)
    redone = shop.swarm.thread("clerk", resume=thread.id)
    with redone.step("look") as step:
        payment = step.history[0].id
    assert payment != "paris"
    assert "next" in shop.swarm.plan([payment], reach="data").removed


def test_a_later_heal_sees_a_redone_step_in_the_history(shop):
    thread = paying(shop)
    shop.swarm.redo(shop.heal().recovery)
    with shop.swarm.thread("feed", partition="acme").step(id="wrong fee") as step:
        step.set("fee", 999)
    shop.teach("total", lambda step: step.set("total", step.history[0].output + step.get("fee")))
    shop.do("total", "total", thread=shop.swarm.thread("clerk", resume=thread.id))
    shop.swarm.heal(["wrong fee"], correct={"wrong fee": 5})
    assert shop.state()["total"] == 165


def test_redo_does_not_run_a_step_whose_input_holds_the_poison(shop):
    shop.feed(1250)
    shop.teach("tell", lambda step: step.set("memo", step.input))
    with shop.swarm.thread("clerk", partition="acme").step("tell", id="tell", input="the rate is 1250") as step:
        step.uses("poison")
        shop.handlers["tell"](step)
    redone = shop.swarm.redo(shop.heal(judge="trace").recovery)
    assert "its recorded input holds content of 'poison'" in redone.failed["tell"]
    assert (redone.redone, shop.state()) == ([], {})


@pytest.mark.parametrize("judge", [None, "trace"])
def test_a_handler_registered_after_the_heal_gets_no_input_that_holds_the_poison(shop, judge):
    shop.feed(1250)
    with shop.swarm.thread("clerk", partition="acme").step("tell", id="tell", input="the rate is 1250") as step:
        step.uses("poison")
        step.set("memo", step.input)
    recovery = shop.heal(judge=judge).recovery
    shop.teach("tell", lambda step: step.set("memo", step.input))
    redone = shop.swarm.redo(recovery)
    assert (redone.redone, shop.state()) == ([], {})
    assert "its recorded input holds content of 'poison'" in redone.failed["tell"]
