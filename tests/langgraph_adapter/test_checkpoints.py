"""After a recovery, a thread shows its last clean checkpoint, and goes on from there."""

import asyncio
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.channels import UntrackedValue
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

import unpoison
from langgraph_adapter.graphs import OTHER, Notes, T, actions, ask, chain, feed, look, says, texts
from unpoison.langgraph import attach


class DeltaNotes(TypedDict):
    notes: Annotated[list, DeltaChannel(lambda notes, writes: [*(notes or []), *(n for w in writes for n in w)])]


def shop(prices, seen, **options):
    """A model that looks up each word of the user's, all at once, and repeats the results."""

    @tool
    def price(sku: str) -> str:
        """Looks a price up."""
        get_store().put(("prices",), sku, {"price": prices[sku]})
        return f"{sku} costs {prices[sku]}"

    def model(state):
        said = state["messages"]
        seen.append(said)
        if isinstance(said[-1], ToolMessage):
            return {"messages": [AIMessage(f"So {said[-1].content}")]}
        calls = [{"name": "price", "args": {"sku": sku}, "id": uuid.uuid4().hex} for sku in said[-1].content.split()]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    graph = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([price]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(store=InMemoryStore(), **options)


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_the_wrapped_saver_conforms(swarm, kind):
    @checkpointer_test(name=kind)
    async def wrapped():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as sqlite:
            inner = sqlite if kind == "sqlite" else InMemorySaver()
            yield attach(chain(says("a"), checkpointer=inner), swarm).checkpointer

    report = asyncio.run(validate(wrapped))
    assert [result.failures for result in report.results.values() if result.tests_failed] == []
    assert report.passed_all_base()
    assert sum(result.tests_passed for result in report.results.values()) >= 58


@pytest.mark.parametrize(("reach", "then"), [("only", None), ("context", "cup")])
def test_a_removed_tool_result_leaves_no_call_unanswered(swarm, saver, reach, then):
    prices, seen = {"pen": 1, "lamp": 9999, "desk": 3, "cup": 4}, []
    graph = attach(shop(prices, seen, checkpointer=saver), swarm)
    for text in ("pen", "lamp desk", "pen"):
        graph.invoke(ask(text), T)
    untouched = graph.invoke(ask("cup"), OTHER)
    (poison,) = actions(swarm, kind="tool_result", name="price", input={"sku": "lamp"}, output="lamp costs 9999")

    swarm.recover([poison.id], reach=reach)
    assert texts(graph.get_state(T).values) == ["pen", "pen costs 1", "So pen costs 1", "lamp desk"]
    assert next(graph.get_state_history(T, limit=1)).config == graph.get_state(T).config
    assert "costs 9999" not in str(list(graph.get_state_history(T)))
    assert {item.key for item in graph.store.search(("prices",))} == {"pen", "desk", "cup"}
    assert graph.get_state(OTHER).values == untouched

    prices["lamp"], seen[:] = 2, []
    state = graph.invoke(then and ask(then), T)
    assert texts(state)[4:] == (
        ["cup", "cup costs 4", "So cup costs 4"] if then else ["lamp costs 2", "desk costs 3", "So desk costs 3"]
    )
    assert graph.get_state(T).values == state
    for said in seen:
        calls = {call["id"] for message in said for call in getattr(message, "tool_calls", ())}
        assert calls == {message.tool_call_id for message in said if isinstance(message, ToolMessage)}


def test_an_undo_brings_the_thread_back(swarm):
    graph = attach(shop({"lamp": 9999}, [], checkpointer=InMemorySaver()), swarm)
    before = graph.invoke(ask("lamp"), T)
    poisoned = graph.get_state(T).config
    report = swarm.recover([actions(swarm, kind="tool_result")[0].id])
    assert texts(graph.get_state(T).values) == ["lamp"]
    with pytest.raises(unpoison.Tainted, match="holds removed work"):
        graph.invoke(None, poisoned)
    swarm.undo(report.recovery)
    assert graph.get_state(T).values == before


@pytest.mark.parametrize(
    ("state", "durability"), [(Notes, "sync"), (Notes, "exit"), (DeltaNotes, "async"), (DeltaNotes, "exit")]
)
def test_old_threads_and_delta_channels(swarm, saver, state, durability):
    compiled = chain(says("a"), ("look", look), says("z"), state=state, checkpointer=saver, store=InMemoryStore())
    old = compiled.invoke({"notes": ["old"]}, T)["notes"]
    graph, poison = attach(compiled, swarm), feed(swarm, "poison")
    assert graph.invoke({"notes": ["new"]}, T, durability=durability)["notes"] == [*old, "new", "a", "poison", "z"]
    swarm.recover([poison])
    clean = old if durability == "exit" else [*old, "new", "a"]
    assert graph.get_state(T).values["notes"] == clean
    if durability == "exit":
        graph.invoke({"notes": ["new"]}, T, durability=durability)
    else:
        graph.invoke(None, T, durability=durability)
    assert graph.get_state(T).values["notes"] == [*old, "new", "a", "nothing", "z"]


@pytest.mark.parametrize("nested", [False, True])
def test_an_interrupt_resumes_unless_its_question_was_poisoned(swarm, saver, nested):
    node = "ask", lambda state: {"notes": [interrupt(look(state)["notes"][0])]}
    node = ("sub", chain(node)) if nested else node
    graph = attach(chain(node, checkpointer=saver, store=InMemoryStore()), swarm)
    poison = feed(swarm, "poison")
    assert graph.invoke({"notes": []}, T)["__interrupt__"][0].value == "poison"
    swarm.recover([poison])
    assert graph.get_state(T).interrupts == ()
    with pytest.raises(unpoison.Tainted, match="the question"):
        graph.invoke(Command(resume="yes"), T)
    assert graph.invoke(None, T)["__interrupt__"][0].value == "nothing"
    assert graph.invoke(Command(resume="yes"), T) == {"notes": ["yes"]}


def test_an_update_is_an_action_and_starts_from_the_clean_checkpoint(swarm, saver):
    graph = attach(chain(says("a"), state=DeltaNotes, checkpointer=saver), swarm)
    graph.invoke({"notes": []}, T)
    graph.update_state(T, {"notes": ["poison"]})
    graph.invoke({"notes": []}, T)
    swarm.recover([actions(swarm, kind="update", input={"notes": ["poison"]})[0].id])
    graph.update_state(T, {"notes": ["edit"]})
    assert graph.get_state(T).values == {"notes": ["a", "edit"]}


def test_time_travel_does_not_follow_the_line_that_it_left(swarm):
    graph = attach(chain(says("a"), says("b"), checkpointer=InMemorySaver()), swarm)
    graph.invoke({"notes": []}, T)
    graph.invoke(None, next(past for past in graph.get_state_history(T) if past.next == ("b",)).config)
    first, _ = actions(swarm, name="b")
    assert swarm.recover([first.id]).removed == [first.id]
    assert graph.get_state(T).values == {"notes": ["a", "b"]}


def test_transcripts_go_back_and_untracked_values_stay_out_of_the_log(swarm):
    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel]
        token: Annotated[str, UntrackedValue]

    quote = swarm.tool(lambda: look(None)["notes"][0], name="quote")
    node = "say", lambda state: {"messages": [AIMessage(quote())], "token": "hunter2"}
    graph = attach(chain(node, state=State, checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    graph.invoke(ask("one") | {"token": "hunter1"}, T)
    assert texts(graph.invoke(ask("two"), T)) == ["one", "nothing", "two", "nothing"]
    swarm.recover([actions(swarm, name="quote")[-1].id], reach="only")
    feed(swarm, "better")
    graph.invoke(None, T)
    assert texts(graph.get_state(T).values) == ["one", "nothing", "two", "better"]
    assert "hunter" not in str(actions(swarm))


def test_no_checkpoint_is_saved_before_its_actions(swarm, monkeypatch):
    def refuse(topic, records):
        raise unpoison.Unavailable("the log is down")

    def outage(state):
        patch.setattr(swarm._store.log, "append", refuse)
        return {"notes": ["unrecorded"]}

    compiled = chain(says("a"), ("outage", outage), checkpointer=InMemorySaver())
    with monkeypatch.context() as patch, pytest.raises(unpoison.Unavailable, match="the log is down"):
        attach(compiled, swarm).invoke({"notes": []}, T, durability="sync")
    assert compiled.get_state(T).values == {"notes": ["a"]}
