"""What a thread shows after a recovery, an undo, or a heal that is overtaken or never takes effect."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

import unpoison
from langgraph_adapter.graphs import actions
from langgraph_adapter.heal.shop import APPROVE, RIGHT, STORY, WRONG, Shop, told
from langgraph_adapter.obedient import thread
from unpoison.recovery.operator import Operator

MORE = ["more", "Echo more ", "yet more", "Echo yet more"]


@pytest.mark.parametrize("repair", ["heal", "judge", "recover"])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_undo_gives_the_old_turns_back_and_keeps_the_new_ones(swarm, saver, repair, elsewhere):
    shop = Shop(swarm, checkpointer=saver)
    shop.say(*STORY[:4])
    if repair == "recover":
        report = swarm.recover([shop.poison()])
    else:
        report = shop.heal(**{"rerun": False, "judge": "trace"} if repair == "judge" else {})
    assert WRONG not in str(shop.messages(attached=False))
    shop.say("more", "yet more")

    if elsewhere:
        with unpoison.connect() as other:
            other.undo(report.recovery)
    else:
        swarm.undo(report.recovery)
        assert shop.texts(attached=False) == [*told(WRONG)[:10], *MORE]
    assert shop.texts() == [*told(WRONG)[:10], *MORE]
    assert shop.say("last $") == f"Echo last {WRONG}"

    shop.heal()
    assert shop.texts() == [*told(RIGHT)[:10], *MORE, "last $", f"Echo last {RIGHT}"]


def test_undo_gives_back_the_question_that_the_thread_waited_on(swarm):
    shop = Shop(swarm)
    shop.say("warranty {}", 'refund {"order": "$"}', approve=False)
    swarm.undo(shop.heal().recovery)
    shop.graph.invoke(APPROVE, thread("ann"))
    assert shop.bank == [WRONG]


def test_undo_of_a_recovery_that_left_nothing_of_the_thread(swarm):
    shop = Shop(swarm)
    shop.say("hello")
    report = swarm.recover([actions(swarm, kind="message")[0].id])
    assert shop.texts() == shop.texts(attached=False) == []
    shop.say("more")
    swarm.undo(report.recovery)
    assert shop.texts() == ["hello", "Echo hello ", *MORE[:2]]


def test_a_heal_that_never_takes_effect_changes_no_thread(swarm, saver):
    shop = Shop(swarm, checkpointer=saver)
    shop.say(*STORY)
    with pytest.raises(unpoison.Refused):
        shop.heal(correct={}, rerun=False, max_removed=1)
    assert shop.texts() == shop.texts(attached=False) == told(WRONG)
    shop.heal(tools=["note"])
    assert shop.texts() == told(RIGHT)


def test_a_heal_that_dies_after_it_took_effect_is_whole_for_attached_readers_and_finished_by_the_next(
    swarm, monkeypatch
):
    shop = Shop(swarm)
    shop.say(*STORY[:4])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(unpoison.Swarm, "_completed", lambda *args: (_ for _ in ()).throw(KeyboardInterrupt))
        shop.heal()
    assert (shop.texts(), shop.texts(attached=False)) == (told(RIGHT)[:10], told(WRONG)[:10])
    shop.heal()
    assert shop.texts(attached=False) == told(RIGHT)[:10]


def test_what_a_customer_says_while_the_heal_takes_effect_stays(swarm, monkeypatch):
    shop = Shop(swarm)
    shop.say(*STORY[:4])
    carry_out = Operator.carry_out

    def overtaken(*args):
        shop.say("late $")
        return carry_out(*args)

    monkeypatch.setattr(Operator, "carry_out", overtaken)
    report = shop.heal()
    assert shop.texts() == shop.texts(attached=False) == [*told(RIGHT)[:10], "late $"]
    (changed,) = report.conversations
    assert (changed.turns_lost, changed.answers[-1].before) == (0, f"Echo late {WRONG}")
    assert shop.say("more $") == f"Echo more {RIGHT}"


def test_a_checkpoint_of_a_process_that_is_not_attached_is_no_cleaner_than_its_ancestors(swarm, saver):
    shop = Shop(swarm, checkpointer=saver)
    shop.say("warranty {}")
    shop.plain.update_state(thread("ann"), {"messages": [AIMessage("From the helpdesk.")]})
    shop.say('note {"key": "promise", "text": "$"}')
    shop.plain.invoke({"messages": [("user", "from an old pod")]}, thread("ann"))
    with unpoison.connect() as other:
        other.recover([shop.poison()])
    assert (shop.texts(), shop.notes()) == (["warranty {}"], {})
    assert WRONG not in str(list(shop.graph.get_state_history(thread("ann"))))


def test_plans_and_prices_count_the_turns_that_a_thread_loses_at_any_reach(swarm):
    shop = Shop(swarm)
    shop.say(*STORY)
    plan = swarm.plan([shop.poison()], reach="only")
    (changed,) = plan.conversations
    assert (plan.removed, changed.turns_lost, changed.said_lost) == ([shop.poison()], 4, STORY[2:])
    assert (changed.replies_lost, plan.explanation.turns_lost["only"]) == (1, 4)
    assert set(plan.explanation.exposed) == {write.id for write in actions(swarm, kind="store_write")}
    warnings = " ".join(plan.warnings)
    assert "4 of the turns in 'ann' are lost" in warnings
    assert "to an interrupt in 'ann' is lost" in warnings
    assert swarm.recover([shop.poison()], reach="only").conversations == plan.conversations
    assert shop.texts() == told(WRONG)[:3]


class NewestOnly(InMemorySaver):
    def put(self, config, checkpoint, metadata, versions):
        place = config["configurable"]
        self.storage[place["thread_id"]][place["checkpoint_ns"]].clear()
        return super().put({"configurable": {**place, "checkpoint_id": None}}, checkpoint, metadata, versions)


def test_a_checkpointer_that_keeps_only_the_newest_checkpoint_is_refused_and_never_blanked(swarm):
    shop = Shop(swarm, checkpointer=NewestOnly())
    shop.say(*STORY[:3])
    for repair in (swarm.recover, swarm.heal):
        with pytest.raises(unpoison.Refused, match="keeps only the newest"):
            repair([shop.poison()])
    with unpoison.connect() as other:
        report = other.recover([shop.poison()])
        with pytest.raises(unpoison.UnpoisonError, match="keeps only the newest"):
            shop.texts()
        other.undo(report.recovery)
    assert shop.texts() == told(WRONG)[:8]
