"""What people and clients have given to a thread is used again only where it still fits."""

from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

import unpoison
from langgraph_adapter.graphs import Notes, T, chain, feed, look
from langgraph_adapter.heal.shop import RIGHT, STORY, WRONG, Shop, told
from langgraph_adapter.obedient import thread
from unpoison.langgraph import attach

ANN, BEFORE_TOOLS = thread("ann"), {"interrupt_before": ["tools"]}


def memory():
    return {"checkpointer": InMemorySaver(), "store": InMemoryStore()}


def paused_at(shop, text):
    shop.say("warranty {}")
    return shop.graph.invoke({"messages": [("user", text)]}, ANN, **BEFORE_TOOLS)["messages"][-1]


def edit(shop, asking, **arguments):
    (call,) = asking.tool_calls
    edited = AIMessage("", id=asking.id, tool_calls=[{**call, "args": call["args"] | arguments}])
    shop.graph.update_state(ANN, {"messages": [edited]})
    shop.graph.invoke(None, ANN)


def test_a_reviewers_edit_of_a_clean_call_stays(swarm):
    shop = Shop(swarm)
    edit(shop, paused_at(shop, 'note {"key": "proposed", "text": "fine"}'), key="edited")
    old, shop.ran[:] = shop.texts(), []
    report = shop.heal(tools=["note"])
    assert (shop.notes(), shop.ran, report.warnings) == ({"edited": "fine"}, [], [])
    assert shop.texts() == [text.replace(WRONG, RIGHT) for text in old]
    assert shop.messages()[-3].tool_calls[0]["args"]["key"] == "edited"


def test_a_reviewers_edit_of_a_poisoned_call_goes_and_is_warned_of(swarm):
    shop = Shop(swarm)
    edit(shop, paused_at(shop, 'note {"key": "proposed", "text": "$"}'), key="edited")
    assert "an edit of state that is different now" in " ".join(shop.heal(tools=["note"]).warnings)
    assert (shop.notes(), WRONG in str(shop.messages())) == ({}, False)
    assert shop.texts()[-1].startswith("note")


def test_an_edit_that_replaced_a_wrong_value_stays_and_is_warned_of(swarm):
    class State(TypedDict):
        draft: str
        owner: str

    graph = attach(chain(("draft", lambda state: {"draft": look(state)["notes"][0]}), state=State, **memory()), swarm)
    poison = feed(swarm, 1)
    graph.invoke({"owner": "ann"}, T)
    graph.update_state(T, {"owner": "bob"})
    assert swarm.heal([poison], dry_run=True).warnings == []
    graph.update_state(T, {"draft": "one, with regards"})
    (warning,) = swarm.heal([poison]).warnings
    assert "had replaced 'draft'" in warning
    assert graph.get_state(T).values == {"draft": "one, with regards", "owner": "bob"}


def test_a_call_that_waits_at_a_breakpoint_is_not_made(swarm):
    shop = Shop(swarm)
    paused_at(shop, 'note {"key": "promise", "text": "$"}')
    shop.heal(tools=["note"])
    assert (shop.ran, shop.graph.get_state(ANN).next) == (["warranty"], ("tools",))
    shop.graph.invoke(None, ANN)
    assert shop.notes() == {"promise": RIGHT}


def test_a_breakpoint_that_was_passed_is_passed_again_and_a_new_one_is_not(swarm):
    builder = StateGraph(Notes).add_node(look).add_node("usual", lambda state: {"notes": ["usual"]})
    builder.add_node("risky", lambda state: {"notes": ["risky"]}).add_edge(START, "look").add_edge("look", "usual")
    builder.add_conditional_edges("usual", lambda state: "risky" if "good" in state["notes"] else "__end__")
    graph = attach(builder.compile(interrupt_before=["usual", "risky"], **memory()), swarm)
    poison = feed(swarm, "bad")
    for given in ({"notes": []}, None):
        graph.invoke(given, T)
    assert "now waits" in " ".join(swarm.heal([poison], correct={poison: {"is": "good"}}).warnings)
    assert (graph.get_state(T).values["notes"], graph.get_state(T).next) == (["good", "usual"], ("risky",))


def test_an_answer_goes_to_the_question_that_it_was_given_to(swarm):
    def unusual(state):
        return {"notes": [f"accept: {interrupt('accept?')}"]} if look(state)["notes"] == ["bad"] else None

    wipe = "wipe", lambda state: {"notes": [f"wipe: {interrupt('wipe?')}"]}
    graph = attach(chain(("unusual", unusual), wipe, **memory()), swarm)
    poison = feed(swarm, "bad")
    for given in ({"notes": []}, Command(resume="yes"), Command(resume="no")):
        graph.invoke(given, T)
    assert swarm.heal([poison]).warnings == []
    assert graph.get_state(T).values["notes"] == ["wipe: no"]


def test_a_tool_that_waits_for_an_answer_goes_on_waiting_without_being_run(swarm):
    @tool
    def confirm():
        """Ask the customer."""
        shop.ran.append("confirm")
        return interrupt("sure?")

    shop = Shop(swarm, tools=[confirm])
    shop.say("warranty {}", "confirm {}", approve=False)
    assert (shop.heal().warnings, shop.ran) == ([], ["warranty", "confirm"])
    assert shop.graph.invoke(Command(resume="yes"), ANN)["messages"][-1].text == "Done: yes"


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_state_that_a_client_sends_back_is_healed_too(swarm, durability):
    class State(TypedDict):
        months: int
        question: str

    node = "months", lambda state: {"months": 12 * look(state)["notes"][0]} if state["question"] == "months" else None
    graph = attach(chain(node, state=State, **memory()), swarm)
    poison = feed(swarm, 99)
    result = graph.invoke({"question": "months"}, T, durability=durability)
    graph.invoke({**result, "question": "other"}, T, durability=durability)
    assert "sent back" in " ".join(swarm.heal([poison], correct={poison: {"is": 2}}).warnings)
    assert graph.get_state(T).values == {"months": 24, "question": "other"}


def test_messages_that_a_client_sends_back_are_healed_too(swarm):
    shop, said = Shop(swarm), []
    for text in STORY[:4]:
        said = shop.graph.invoke({"messages": [*said, ("user", text)]}, ANN)["messages"]
    shop.heal()
    assert shop.texts() == told(RIGHT)[:10]


def test_a_function_with_tasks_is_healed(swarm):
    @task
    def answer(question):
        return look(None)["notes"][0] if question == "it?" else "ok"

    @entrypoint(**memory())
    def chat(question, *, previous=None):
        return [*(previous or []), question, answer(question).result()]

    graph, poison = attach(chat, swarm), feed(swarm, "bad")
    for question in ("it?", "Elm Street"):
        graph.invoke(question, T)
    swarm.heal([poison], correct={poison: {"is": "good"}})
    assert graph.invoke("more", T) == ["it?", "good", "Elm Street", "ok", "more", "ok"]


def test_what_a_run_was_given_and_no_checkpoint_has_is_not_left_out_in_silence(swarm):
    plain = chain(("look", look), **memory())
    poison = feed(swarm, "bad")
    attach(plain, swarm).invoke({"notes": []}, {"configurable": {"thread_id": "t", "user": {"id": 1}}}, context="ann")
    with pytest.raises(unpoison.Refused, match="takes a context"):
        swarm.heal([poison])
    attach(plain, swarm, context=lambda thread_id: "ann")
    assert "without 'user' in its config" in " ".join(swarm.heal([poison]).warnings)


def test_a_result_that_a_heal_got_can_be_selected_as_poison_in_its_turn(swarm):
    shop = Shop(swarm)
    shop.say("warranty {}")
    for wrong, new in ((WRONG, "7777 years"), ("7777", RIGHT)):
        shop.catalogue = new
        swarm.heal(select={"tool": "warranty", "text": wrong}, tools=["warranty"])
    assert shop.texts() == ["warranty {}", RIGHT, f"Done: {RIGHT}"]


def test_poison_that_is_selected_by_its_text_is_healed_with_its_writes(swarm):
    shop = Shop(swarm)
    shop.say(*STORY)
    shop.catalogue = RIGHT
    swarm.heal(select={"text": WRONG}, tools=["warranty", "note"])
    assert (shop.texts(), shop.notes()["promise"], shop.bank) == (told(RIGHT), RIGHT, ["o1"])


def test_a_write_in_a_plain_thread_pool_is_not_made_by_a_rehearsal(swarm):
    def pooled(state):
        store, seen = get_store(), look(state)["notes"][0]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(store.put, ("copies",), seen, {}).result()

    graph, poison = attach(chain(("pooled", pooled), **memory()), swarm), feed(swarm, "bad")
    graph.invoke({"notes": []}, T)
    assert "plain thread pool" in " ".join(swarm.heal([poison], dry_run=True).reasons.values())
    assert [item.key for item in graph.store.search(("copies",))] == ["bad"]
