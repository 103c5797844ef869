"""A thread's history, and going on after a heal."""

import pytest

from support.shop import Shop
from unpoison import Tainted


def summed(step):
    step.output = step.get("eur", partition="rates") if step.input else sum(one.output for one in step.history)


def history(thread):
    with thread.step("look") as step:
        step.output = 0
        return [(one.id, one.name, one.input, one.output) for one in step.history if one.name != "look"]


def test_a_poisoned_agent_is_stopped_and_its_thread_resumes_from_the_repaired_history(world):
    shop = Shop(world.swarm)
    shop.teach("sum", summed)
    shop.feed()
    thread = shop.swarm.thread("clerk")
    shop.do("sum", "reads", True, thread)
    shop.do("sum", "sums", None, thread, "notes")
    with thread.step("unhandled", id="unhandled") as step:
        assert [(one.id, one.output) for one in step.history] == [("reads", 1100), ("sums", 1100)]
    early = shop.swarm.thread("clerk", resume=thread.id)
    with pytest.raises(Tainted), early.step() as step:
        assert len(step.history) == 3
        report = shop.heal()
    assert (report.amended, report.removed) == (["poison", "reads", "sums"], ["unhandled"])
    with pytest.raises(Tainted, match="resume"):
        shop.do("sum", "late", None, thread)
    for _ in range(2):
        resumed = shop.swarm.thread("clerk", resume=thread.id)
        assert history(resumed) == history(resumed) == [("reads", "sum", True, 2), ("sums", "sum", None, 2)]
    shop.swarm.undo(report.recovery)
    assert [output for *_, output in history(resumed)] == [1100, 1100, None]


def test_a_kept_step_s_context_is_still_poisoned(shop):
    shop.feed()
    thread = shop.swarm.thread("clerk")
    shop.do("check", "check", thread=thread)
    assert shop.heal().kept == ["check"]
    with pytest.raises(Tainted):
        shop.do("check", "next", thread=thread)


def test_after_a_plain_recovery_a_resumed_thread_is_still_refused(shop):
    shop.feed()
    thread = shop.swarm.thread("clerk")
    shop.do("check", "check", thread=thread)
    shop.swarm.recover(["poison"])
    with pytest.raises(Tainted):
        shop.do("check", "next", thread=shop.swarm.thread("clerk", resume=thread.id))


def test_a_resumed_thread_is_exposed_to_a_later_recovery(shop):
    shop.feed()
    thread = shop.swarm.thread("clerk")
    shop.do("quote", "quote", 3, thread)
    shop.heal()
    shop.do("copy", "next", "nothing", shop.swarm.thread("clerk", resume=thread.id))
    assert shop.swarm.recover(["quote"]).removed == ["quote", "next"]
