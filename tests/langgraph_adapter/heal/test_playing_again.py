"""A heal plays a thread's turns again, with the attached graph as its own handler."""

import asyncio
import itertools
import threading
from dataclasses import dataclass

import pytest
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_config, get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

import unpoison
from langgraph_adapter.graphs import OTHER, Notes, T, actions, ask, chain, feed, look, says, texts
from langgraph_adapter.heal.shop import APPROVE, RIGHT, STORY, WRONG, Shop, told
from langgraph_adapter.obedient import thread
from unpoison.langgraph import attach


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_thread_ends_as_if_the_tool_had_been_right(swarm, saver, durability):
    shop = Shop(swarm, checkpointer=saver, run={"durability": durability})
    shop.say(*STORY)
    ids = [one.id for one in shop.messages() if one.type == "human"]
    shop.ran.clear()

    report = shop.heal(tools=["note"])

    assert shop.texts() == shop.texts(attached=False) == told(RIGHT)
    assert [one.id for one in shop.messages() if one.type == "human"] == ids
    assert shop.notes() == {"address": "Elm Street", "promise": RIGHT}
    assert (shop.bank, shop.ran, report.effects, report.warnings) == (["o1"], ["note"], [], [])
    (changed,) = report.conversations
    assert (changed.thread, changed.turns, changed.turns_changed, changed.turns_lost) == ("ann", 6, 3, 0)
    assert [(one.question, one.before, one.after) for one in changed.answers] == [
        ("warranty {}", f"Done: {WRONG}", f"Done: {RIGHT}"),
        ("again $", f"Echo again {WRONG}", f"Echo again {RIGHT}"),
    ]
    assert [(one.key, one.before, one.after) for one in report.items] == [("promise", {"text": WRONG}, {"text": RIGHT})]
    assert WRONG not in str(list(shop.graph.get_state_history(thread("ann"))))
    assert shop.say("more $") == f"Echo more {RIGHT}"


def test_a_dry_run_names_the_tools_that_it_needs_and_its_turns_are_not_paid_for_twice(swarm):
    shop = Shop(swarm)
    shop.say(*STORY)
    shop.catalogue = RIGHT
    shop.ran.clear()

    assert shop.heal(correct={}, dry_run=True).tools_needed == ["note", "warranty"]
    assert shop.ran == []
    planned = shop.heal(correct={}, tools=["warranty", "note"], dry_run=True)
    assert shop.texts() == shop.texts(attached=False) == told(WRONG)
    calls = shop.model_calls

    report = shop.heal(correct={}, tools=["warranty", "note"])
    assert (shop.model_calls, shop.ran) == (calls, ["warranty", "note"])
    assert shop.texts() == told(RIGHT)
    assert (shop.poison() in report.removed, report.warnings) == (True, [])
    assert report.conversations == planned.conversations


def test_a_turn_that_needs_a_tool_loses_its_answer_and_nothing_else_is_lost(swarm):
    shop = Shop(swarm)
    shop.say(*STORY[:5])
    report = shop.heal(correct={})
    assert shop.texts() == [
        one.replace(WRONG, "unknown") for one in told(WRONG)[:-3] if one not in (WRONG, f"Done: {WRONG}")
    ]
    assert "is not listed in `tools`" in " ".join(report.reasons.values())
    assert any("'warranty'" in warning for warning in report.warnings)
    assert (shop.bank, shop.notes()) == (["o1"], {"address": "Elm Street"})


def test_a_tool_that_is_still_wrong_does_not_bring_the_poison_back(swarm):
    shop = Shop(swarm)
    shop.say("warranty {}", "again $")
    report = shop.heal(correct={}, tools=["warranty"])
    assert shop.texts() == ["warranty {}", "again $", "Echo again unknown"]
    assert "gives the poison" in " ".join(report.reasons.values())


def test_an_effect_that_the_healed_turn_would_not_make_is_reversed_and_a_new_one_is_not_made(swarm):
    shop = Shop(swarm)
    shop.say("warranty {}", 'refund {"order": "$"}', 'refund {"order": "o2"}')
    report = shop.heal(tools=["refund"])
    assert shop.bank == ["o2"]
    assert WRONG not in str(shop.messages())
    assert f"needs the effect 'refund:{RIGHT}'" in " ".join(report.reasons.values())


def test_a_thread_that_waits_for_an_approval_still_does(swarm, saver):
    shop = Shop(swarm, checkpointer=saver)
    shop.say("warranty {}", 'refund {"order": "o1"}', approve=False)
    assert shop.heal().warnings == []
    for graph in (shop.graph, shop.plain):
        (question,) = graph.get_state(thread("ann")).interrupts
        assert question.value["action_requests"][0]["args"] == {"order": "o1"}
    shop.graph.invoke(type(APPROVE)(resume={question.id: APPROVE.resume}), thread("ann"))
    assert (shop.bank, shop.texts()[-1], shop.texts()[1]) == (["o1"], "Done: refunded o1", RIGHT)


def test_an_approval_is_not_taken_for_a_question_that_has_changed(swarm):
    shop = Shop(swarm)
    shop.say("warranty {}", 'refund {"order": "$"}', approve=False)
    assert "Invoke it with None" in " ".join(shop.heal().warnings)
    with pytest.raises(unpoison.Tainted):
        shop.graph.invoke(APPROVE, thread("ann"))
    assert RIGHT in str(shop.graph.invoke(None, thread("ann"))["__interrupt__"])
    shop.graph.invoke(APPROVE, thread("ann"))
    assert shop.bank == [RIGHT]


def test_a_healed_thread_can_be_healed_and_recovered_again(swarm, saver):
    shop = Shop(swarm, checkpointer=saver)
    shop.say(*STORY)
    first = shop.heal(tools=["note"])
    shop.say("more $")
    second = shop.heal(correct={shop.poison(): "no warranty"}, tools=["note"])
    assert [one for one in shop.texts() if RIGHT in one or WRONG in one] == []
    assert shop.texts()[-1] == "Echo more unknown"
    assert (shop.bank, shop.notes()["promise"], second.tools_needed) == (["o1"], "unknown", [])

    with pytest.raises(unpoison.Refused, match="builds on"):
        swarm.undo(first.recovery)
    swarm.undo(second.recovery)
    assert shop.texts() == [*told(RIGHT), "more $", f"Echo more {RIGHT}"]
    swarm.recover([actions(swarm, name="refund", kind="tool_result")[0].id])
    assert (shop.texts(), shop.bank) == (told(RIGHT)[:10], [])


def test_an_effect_that_another_call_now_makes_outlives_a_second_heal(swarm):
    @swarm.effect(key=lambda: "gift", undo=lambda done: gifts.pop())
    def send_gift():
        gifts.append("gift")

    @tool
    def gift(reason: str):
        """Send the customer a gift."""
        return send_gift() or look(None)["notes"][0]

    gifts, shop = [], Shop(swarm, tools=[gift])
    harmless = feed(swarm, "sent")
    shop.say("warranty {}", 'gift {"reason": "$"}')
    shop.heal(tools=["gift"])
    assert swarm.heal([harmless], correct={harmless: {"is": "posted"}}, tools=["gift"]).effects == []
    assert (gifts, shop.texts()[-1]) == (["gift"], "Done: posted")


def test_a_model_that_words_things_anew_changes_only_the_turns_that_mean_something_else(swarm):
    words = itertools.count()
    node = "model", lambda state: {"messages": [AIMessage(f"{look(state)['notes'][0] > 5} #{next(words)}")]}
    graph = attach(chain(node, state=MessagesState, checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    poison = feed(swarm, 7)
    graph.invoke(ask("big?"), T)

    def same(before, after):
        return str(before.output).split("#")[0] == str(after.output).split("#")[0]

    report = swarm.heal([poison], correct={poison: {"is": 8}}, same=same)
    assert (report.amended, report.conversations) == ([poison], [])
    assert texts(graph.invoke(ask("still?"), T)) == ["big?", "True #0", "still?", "True #2"]


def test_a_branch_beside_the_poison_is_not_run_again(swarm, saver):
    ran = []
    builder = StateGraph(Notes).add_node(look).add_node("beside", lambda state: {"notes": [ran.append(1) or len(ran)]})
    builder.add_node("end", lambda state: {"notes": [f"of {len(state['notes'])}"]})
    builder.add_edge(START, "look").add_edge(START, "beside").add_edge(["look", "beside"], "end")
    graph = attach(builder.compile(checkpointer=saver, store=InMemoryStore()), swarm)
    poison = feed(swarm, "bad")
    graph.invoke({"notes": []}, T)
    swarm.heal([poison], correct={poison: {"is": "good"}})
    assert (graph.get_state(T).values["notes"], ran) == ([1, "good", "of 2"], [1])
    assert graph.invoke({"notes": []}, T)["notes"] == [1, "good", "of 2", 2, "good", "of 5"]


def test_a_subgraph_is_played_again_with_its_parent(swarm):
    inner = chain(says("in"), ("look", look))
    graph = attach(chain(("inner", inner), says("out"), checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    poison = feed(swarm, "bad")
    graph.invoke({"notes": []}, T)
    swarm.heal([poison], correct={poison: {"is": "good"}})
    assert graph.get_state(T).values["notes"] == ["in", "good", "out"]
    assert "bad" not in graph.invoke(None, T)["notes"] + graph.invoke({"notes": []}, T)["notes"]


def test_a_graph_with_no_checkpointer_has_its_store_writes_healed(swarm):
    copy = "copy", lambda state: get_store().put(("copies",), state["notes"][0], {"is": look(state)["notes"][0]})
    graph = attach(chain(copy, store=InMemoryStore()), swarm)
    poison = feed(swarm, "bad")
    graph.invoke({"notes": ["one"]})
    assert swarm.heal([poison], correct={poison: {"is": "good"}}).removed == []
    assert graph.store.get(("copies",), "one").value == {"is": "good"}


def test_a_write_that_has_no_place_on_record_is_not_dropped_in_silence(swarm):
    def alarm(state):
        if look(state)["notes"] == ["good"]:
            get_store().put(("alarms",), "one", {})
        return {"notes": ["checked"]}

    graph = attach(chain(("alarm", alarm), checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    poison = feed(swarm, "bad")
    graph.invoke({"notes": []}, T)
    report = swarm.heal([poison], correct={poison: {"is": "good"}})
    assert "it now writes 'alarms..one'" in " ".join(report.reasons.values())
    assert graph.get_state(T).values["notes"] == []


def test_a_run_gets_its_settings_and_its_context_again(swarm):
    @dataclass
    class Context:
        desk: str

    def greet(state, runtime):
        return {"notes": [(runtime.context.desk, get_config()["configurable"]["user"], *look(state)["notes"])]}

    builder = StateGraph(Notes, context_schema=Context).add_node(greet).add_edge(START, "greet")
    plain = builder.compile(checkpointer=InMemorySaver(), store=InMemoryStore())
    poison = feed(swarm, "bad")
    attach(plain, swarm).invoke(
        {"notes": []}, {"configurable": {"thread_id": "t", "user": "ann"}}, context=Context("t1")
    )

    with pytest.raises(unpoison.Refused, match="takes a context"):
        swarm.heal([poison])
    graph = attach(plain, swarm, context=lambda thread_id: Context(f"{thread_id}1"))
    swarm.heal([poison])
    assert graph.get_state(T).values["notes"] == [["t1", "ann", "nothing"]]


def test_a_tool_that_sees_the_state_is_run_only_if_it_is_listed(swarm):
    @tool
    def count(runtime: ToolRuntime):
        """Count the letters so far."""
        return str(sum(len(one.text) for one in runtime.state["messages"]))

    shop = Shop(swarm, tools=[count])
    old = shop.say("warranty {}", "count {}")
    assert "'count' can see its thread's state" in " ".join(shop.heal(dry_run=True).warnings)
    assert shop.heal(tools=["count"]).warnings == []
    assert int(old.split()[1]) - int(shop.texts()[-2]) == 2 * (len(WRONG) - len(RIGHT))


def test_a_busy_model_costs_no_turn(swarm):
    class Busy(Exception):
        status_code = 429

    failing = []

    def answer(state):
        if failing:
            raise Busy
        return look(state)

    graph = attach(chain(("answer", answer), checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    poison = feed(swarm, "bad")
    graph.invoke({"notes": []}, T)
    failing.append(True)
    with pytest.raises(unpoison.Unavailable, match="outage"):
        swarm.heal([poison])
    assert graph.get_state(T).values["notes"] == ["bad"]
    failing.clear()
    swarm.heal([poison])
    assert graph.get_state(T).values["notes"] == ["nothing"]


def test_the_turns_of_independent_threads_are_played_side_by_side(swarm):
    meeting = []

    def answer(state):
        for barrier in meeting:
            barrier.wait(30)
        return look(state)

    graph = attach(chain(("answer", answer), checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    poison = feed(swarm, "bad")
    for config in (T, OTHER):
        graph.invoke({"notes": []}, config)
    meeting.append(threading.Barrier(2))
    assert swarm.heal([poison]).rehearsed == 2
    assert [graph.get_state(config).values["notes"] for config in (T, OTHER)] == [["nothing"]] * 2


async def _async_look(state):
    item = await get_store().aget(("facts",), "it")
    return {"notes": [item.value["is"] if item else "nothing"]}


def test_async_nodes_are_played_again_from_a_plain_connection(swarm):
    graph = attach(chain(("look", _async_look), checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    poison = feed(swarm, "bad")
    asyncio.run(graph.ainvoke({"notes": []}, T))
    swarm.heal([poison])
    assert graph.get_state(T).values["notes"] == ["nothing"]


def test_an_async_agent_is_healed_on_its_own_loop(embedded):
    async def main():
        async with unpoison.connect_async() as swarm, AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            shop = Shop(swarm, checkpointer=saver)
            for text in STORY[:4]:
                await shop.graph.ainvoke(ask(text), T)
            poison = actions(embedded.swarm, name="warranty")[0].id
            report = await swarm.heal([poison], correct={poison: RIGHT})
            assert texts((await shop.plain.aget_state(T)).values) == told(RIGHT)[:10]
            await shop.graph.ainvoke(ask("more"), T)
            await swarm.undo(report.recovery)
            assert texts((await shop.graph.aget_state(T)).values) == [*told(WRONG)[:10], "more", "Echo more "]

    asyncio.run(main())


def test_a_step_that_read_a_healed_thread_does_not_keep_what_it_saw(swarm):
    shop = Shop(swarm)
    shop.say("warranty {}", "thanks")
    with swarm.thread("reviewer").step() as review:
        review.set("review", shop.texts())
    assert review.id in shop.heal().removed

    with swarm.thread("reviewer").step() as review:
        review.set("review", shop.texts())
    assert RIGHT in swarm.state("reviewer")["review"]
    assert review.id in swarm.plan([shop.poison()]).removed


def test_an_sdk_step_that_uses_the_store_is_rehearsed_with_it(swarm):
    store = attach(chain(says("idle"), store=InMemoryStore()), swarm).store

    @swarm.on_redo("copy")
    def copy(step):
        store.put(("copies",), "it", store.get(("facts",), "it").value)
        step.output = store.get(("copies",), "it").value

    poison = feed(swarm, "bad")
    with swarm.thread("copier").step("copy") as step:
        copy(step)
    swarm.heal([poison], correct={poison: {"is": "good"}})
    assert store.get(("copies",), "it").value == {"is": "good"}


def test_a_heal_without_the_graph_refuses_to_cut_a_conversation_off(embedded):
    shop = Shop(embedded.swarm)
    shop.say(*STORY[:3])
    with unpoison.connect() as other, pytest.raises(unpoison.Refused, match="not attached here"):
        other.heal([shop.poison()])
    assert shop.texts() == told(WRONG)[:8]


def test_only_a_result_or_a_write_can_be_corrected(swarm):
    shop = Shop(swarm)
    shop.say("hello")
    (answer,) = actions(swarm, name="model")
    with pytest.raises(unpoison.Refused, match="only a tool's result"):
        swarm.heal([answer.id], correct={answer.id: "Hi"})
    poison = feed(swarm, "bad")
    with pytest.raises(unpoison.Refused, match="must be a dict"):
        swarm.heal([poison], correct={poison: "good"})
