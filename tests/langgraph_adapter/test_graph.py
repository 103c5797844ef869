"""Real graphs, attached: they run as they did, and a recovery leaves their threads clean."""

import asyncio
import json
import operator
import sqlite3
import uuid
from contextlib import closing, nullcontext, suppress
from typing import Annotated, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.channels import UntrackedValue
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_store
from langgraph.errors import NodeError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, Send, interrupt

import unpoison
from support.worlds import action
from unpoison.langgraph import attach, detach

T = {"configurable": {"thread_id": "t"}}
OTHER = {"configurable": {"thread_id": "other"}}


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


class DeltaNotes(TypedDict):
    notes: Annotated[list, DeltaChannel(lambda notes, writes: [*(notes or []), *(n for w in writes for n in w)])]


@pytest.fixture
def swarm(embedded):
    return embedded.swarm


@pytest.fixture(params=["memory", "sqlite"])
def saver(request):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        yield InMemorySaver() if request.param == "memory" else SqliteSaver(connection)


def actions(swarm, **wanted):
    store = swarm._store
    entries = store.lineage.between((0,) * store.layout.shards, store.catch_up())
    return [e.action for e in entries if all(getattr(e.action, name) == value for name, value in wanted.items())]


def chain(*nodes, state=Notes, **options):
    graph = StateGraph(state).add_sequence(nodes)
    graph.add_edge(START, nodes[0][0])
    return graph.compile(**options)


def says(text):
    return text, lambda state: {"notes": [text]}


def feed(swarm, value):
    """Writes the Store's one item from a thread of its own, and returns the id to recover."""
    write = "write", lambda state: get_store().put(("facts",), "it", {"is": value})
    attach(chain(write, store=InMemoryStore()), swarm).invoke({"notes": []})
    return actions(swarm, kind="store_write")[-1].id


def look(state):
    item = get_store().get(("facts",), "it")
    return {"notes": [item.value["is"] if item else "nothing"]}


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


def ask(text):
    return {"messages": [("user", text)]}


def texts(state):
    return [message.content for message in state["messages"] if message.content]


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


def test_async_graphs_with_an_async_swarm(embedded):
    async def main():
        async with unpoison.connect_async() as swarm, AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            mails = []

            @swarm.effect(key=lambda text: text, undo=lambda record: mails.remove(record.key))
            async def mail(text):
                mails.append(text)

            async def send(state):
                item = await get_store().aget(("facts",), "it")
                await mail(text := item.value["is"] if item else "nothing")
                return {"notes": [text]}

            poison = feed(embedded.swarm, "poison")
            graph = attach(chain(says("a"), ("send", send), checkpointer=saver, store=InMemoryStore()), swarm)
            assert await graph.ainvoke({"notes": []}, T) == {"notes": ["a", "poison"]}
            assert mails == ["poison"]
            await swarm.recover([poison])
            assert (await graph.aget_state(T)).values == {"notes": ["a"]}
            assert await graph.ainvoke(None, T) == {"notes": ["a", "nothing"]}
            assert mails == ["nothing"]
            await graph.aupdate_state(T, {"notes": ["edit"]})
            assert len(actions(embedded.swarm, kind="update")) == 1

    asyncio.run(main())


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


def test_branches_of_a_send_are_independent_until_they_meet(swarm):
    def work(name):
        found = look(None) if name == "b" else {"notes": [name]}
        get_store().put(("done",), name, found)
        return found

    graph = StateGraph(Notes).add_node(work).add_node("sum", lambda state: get_store().put(("done",), "sum", state))
    graph.add_conditional_edges(START, lambda state: [Send("work", name) for name in "abc"]).add_edge("work", "sum")
    graph, poison = attach(graph.compile(InMemorySaver(), store=InMemoryStore()), swarm), feed(swarm, "poison")
    assert graph.invoke({"notes": []}, T) == {"notes": ["a", "poison", "c"]}
    swarm.recover([poison])
    assert {item.key for item in graph.store.search(("done",))} == {"a", "c"}
    assert graph.invoke(None, T) == {"notes": ["a", "nothing", "c"]}


class Text(TypedDict):
    notes: list


def adds(text):
    return text, lambda state: {"notes": [*state["notes"], text]}


@pytest.mark.parametrize("own", [None, False, True])
@pytest.mark.parametrize("reader", ["inner", "outer"])
def test_poison_passes_into_and_out_of_subgraphs(swarm, own, reader):
    def reads(state):
        return {"notes": state["notes"] + look(state)["notes"]}

    def keep(name):
        return name, lambda state: get_store().put(("kept",), name, state)

    first = ("reads", reads) if reader == "inner" else keep("first")
    inner = chain(first, keep("inside"), state=Text, checkpointer=own)
    call = inner if reader == "inner" else lambda state: inner.invoke(reads(state))
    nodes = adds("a"), keep("before"), ("call", call), keep("after")
    graph = attach(chain(*nodes, state=Text, checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    assert graph.invoke({"notes": ["earlier"]}, T) == {"notes": ["earlier", "a", "nothing"]}
    poison = feed(swarm, "poison")
    assert graph.invoke({"notes": []}, T) == {"notes": ["a", "poison"]}
    swarm.recover([poison])
    assert [item.key for item in graph.store.search(("kept",)) if "earlier" not in item.value["notes"]] == ["before"]
    assert graph.get_state(T).next == ("call",)
    assert graph.invoke(None, T) == {"notes": ["a", "nothing"]}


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


def test_a_retry_repeats_no_effect(swarm):
    mails, tries = [], []
    mail = swarm.effect(key=lambda to: to, name="mail")(lambda to: mails.append(to))

    def flaky(state):
        mail("ann")
        tries.append(1)
        if len(tries) < 3:
            raise ConnectionError("try again")
        return {"notes": ["sent"]}

    graph = StateGraph(Notes).add_node(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph = attach(graph.add_edge(START, "flaky").compile(InMemorySaver()), swarm)
    assert graph.invoke({"notes": []}, T) == {"notes": ["sent"]}
    assert (mails, graph.store) == (["ann"], None)
    assert [action.kind for action in actions(swarm, name="flaky")] == ["error", "error", "node"]


@pytest.mark.parametrize(
    ("attempt", "saves"),
    [("store", True), ("effect", True), ("state", True), ("state", False), ("next node", False), ("swallowed", True)],
)
def test_a_node_that_was_running_cannot_write_poison_back(swarm, attempt, saves):
    poison, mails = feed(swarm, "poison"), []
    mail = swarm.effect(key=lambda text: text, name="mail")(lambda text: mails.append(text))

    def late(state):
        found = look(state)
        swarm.recover([poison])
        if attempt == "store":
            get_store().put(("kept",), "it", found)
        elif attempt == "effect":
            mail(found["notes"][0])
        elif attempt == "swallowed":
            with pytest.raises(unpoison.Tainted):
                get_store().put(("kept",), "it", found)
        return found

    after = "after", lambda state: get_store().put(("kept",), "it", state) if attempt == "next node" else None
    graph = chain(
        says("a"), ("late", late), after, store=InMemoryStore(), checkpointer=InMemorySaver() if saves else None
    )
    graph = attach(graph, swarm)
    with pytest.raises(unpoison.Tainted, match="last clean checkpoint"):
        graph.invoke({"notes": []}, T, **({"durability": "sync"} if saves else {}))
    assert (graph.store.search(()), mails) == ([], [])
    assert not saves or graph.get_state(T).values == {"notes": ["a"]}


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


def test_the_functional_api(swarm):
    read, keep = task(look), task(name="keep")(lambda found: get_store().put(("kept",), "it", found))

    @entrypoint(checkpointer=InMemorySaver(), store=InMemoryStore())
    def flow(given):
        keep(found := read(None).result()).result()
        return found

    graph, poison = attach(flow, swarm), feed(swarm, "poison")
    assert graph.invoke("go", T) == {"notes": ["poison"]}
    swarm.recover([poison])
    assert graph.store.search(()) == []
    assert graph.invoke(None, T) == {"notes": ["nothing"]}


def test_a_graph_run_by_a_node_or_a_step_passes_poison_to_it(swarm):
    inner = attach(chain(("look", look), checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)
    outer = attach(chain(("call", lambda state: inner.invoke(state, OTHER)), checkpointer=InMemorySaver()), swarm)
    poison = feed(swarm, "poison")
    with swarm.thread("plain").step() as step:
        step.set("heard", outer.invoke({"notes": []}, T))
    assert [action.thread for action in actions(swarm, name="look")] == ["other"]
    swarm.recover([poison])
    assert (swarm.state("plain"), outer.get_state(T).values, inner.get_state(OTHER).values) == (
        {},
        *[{"notes": []}] * 2,
    )


def test_a_graph_streams_and_reports_as_before(swarm):
    class Counting(BaseCallbackHandler):
        starts = 0

        def on_chain_start(self, *args, **kwargs):
            self.starts += 1

    def watch(prepare):
        counting = Counting()
        graph = prepare(chain(says("a"), says("b"), checkpointer=InMemorySaver())).with_config(callbacks=[counting])
        chunks = list(graph.stream({"notes": []}, T, stream_mode=["updates", "values"]))
        return chunks, counting.starts, [(past.values, past.metadata) for past in graph.get_state_history(T)]

    assert watch(lambda graph: attach(graph, swarm)) == watch(lambda graph: graph)
    assert [action.output for action in actions(swarm, kind="node")] == [{"notes": ["a"]}, {"notes": ["b"]}]


def test_a_result_made_by_hand_is_a_tool_result_that_grep_finds(embedded):
    call = {"name": "quote", "args": {"sku": "X"}, "id": "c1"}
    asks = "model", lambda state: {"messages": [AIMessage("", tool_calls=[call])]}
    answers = "answer", lambda state: {"messages": [{"role": "tool", "content": "zwölf", "tool_call_id": "c1"}]}
    attach(chain(asks, answers, state=MessagesState), embedded.swarm).invoke(ask("hello"))
    (found,) = embedded.cli("log", "--grep", "zwölf", "--json").json["actions"]
    assert all(text in json.dumps(found) for text in ('"tool_result"', '"quote"', '{"sku": "X"}'))


def test_storage_grows_linearly_though_nodes_return_the_whole_list(swarm):
    graph = StateGraph(Text).add_node("say", lambda state: {"notes": [*state["notes"], uuid.uuid4().hex * 4]})
    graph.add_edge(START, "say").add_conditional_edges("say", lambda s: END if len(s["notes"]) == 1000 else "say")
    state = attach(graph.compile(), swarm).invoke({"notes": []}, {"recursion_limit": 2000})
    with swarm._store.log._db.transaction() as db:
        rows = db.execute("SELECT value FROM records WHERE topic = 'actions'").fetchall()
    sizes = [len(value) for (value,) in rows]
    assert (len(sizes), len(state["notes"])) == (1001, 1000)
    assert sum(sizes[-100:]) < 1.05 * sum(sizes[1:101]) < 100 * 600


def test_leaving_takes_the_clean_data_along(swarm, saver):
    compiled = chain(says("a"), ("look", look), checkpointer=saver, store=InMemoryStore())
    for key in ("kept", "deleted"):
        compiled.store.put(("old",), key, {"n": 1})
    graph, poison = attach(compiled, swarm), feed(swarm, "poison")
    graph.invoke({"notes": []}, T)
    graph.invoke({"notes": ["bad input"]}, OTHER)
    graph.store.delete(("old",), "deleted")
    graph.store.put(("new",), "added", {"n": 2})
    swarm.recover([poison, actions(swarm, thread="other", kind="message")[0].id])
    left = detach(graph)
    assert (type(left), left.store, left.checkpointer) == (type(compiled), compiled.store, saver)
    assert {item.key: item.value for item in left.store.search(())} == {"kept": {"n": 1}, "added": {"n": 2}}
    assert left.invoke(None, T) == {"notes": ["a", "nothing"]}
    assert left.invoke({"notes": []}, OTHER) == {"notes": ["a", "nothing"]}


@pytest.mark.parametrize("nested", [False, True])
def test_an_error_handler_follows_the_node_that_failed(swarm, nested):
    def fails(state):
        raise ValueError(look(state)["notes"][0])

    def handles(state, error: NodeError):
        get_store().put(("kept",), "it", found := {"notes": [str(error.error)]})
        return found

    graph = StateGraph(Notes).add_node(fails, error_handler=handles).add_edge(START, "fails")
    options = {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
    graph = attach(chain(("sub", graph.compile()), **options) if nested else graph.compile(**options), swarm)
    poison = feed(swarm, "poison")
    assert graph.invoke({"notes": []}, T) == {"notes": ["poison"]}
    swarm.recover([poison])
    assert (graph.store.search(()), graph.get_state(T).values) == ([], {"notes": []})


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


def test_wrong_arguments_are_named(swarm):
    graph = chain(says("a"), checkpointer=InMemorySaver())
    for arguments, message in [
        ((graph.builder, swarm), "compile"),
        ((graph, "swarm"), "connect"),
        ((attach(graph, swarm), swarm), "attached already"),
    ]:
        with pytest.raises(unpoison.Refused, match=message):
            attach(*arguments)
    with pytest.raises(ValueError, match="thread_id"):
        attach(graph, swarm).invoke({"notes": []})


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


@pytest.mark.parametrize("inside", ["step", "saga", "workflow"])
def test_steps_that_a_node_takes_go_with_its_context(swarm, inside):
    undone = []
    pay = swarm.effect(key=str, undo=lambda record: undone.append(record.key))(lambda order: None)

    def serve(thread, order):
        with thread.step(partition="books") as step:
            step.set(order, pay(order))
        return {"paid": order}

    def clerk(state):
        thread, order = swarm.thread("clerk"), state["notes"][-1]
        if inside == "workflow":
            swarm.workflow("w", [lambda attempt: serve(attempt.thread, order)])
        else:
            with thread.saga("serve") if inside == "saga" else nullcontext():
                serve(thread, order)

    poison = feed(swarm, "poison")
    attach(chain(("look", look), ("clerk", clerk), store=InMemoryStore()), swarm).invoke({"notes": []})
    assert swarm.plan([poison], reach="data").effects == []
    swarm.recover([poison])
    assert (swarm.state("books"), undone) == ({}, ["poison"])


@pytest.mark.parametrize(("ending", "left"), [("step", []), ("error", []), ("saga", []), ("failed saga", ["done"])])
def test_a_node_goes_with_what_its_steps_read(swarm, ending, left):
    async def clerk(state):
        thread = unpoison.AsyncSwarm(swarm).thread("clerk")
        with suppress(KeyError):
            async with thread.saga("look") if "saga" in ending else nullcontext(), thread.step() as step:
                await step.get("k", partition="facts")
                if ending in ("error", "failed saga"):
                    raise KeyError
        return {"notes": ["done"]}

    graph = attach(chain(("clerk", clerk), checkpointer=InMemorySaver()), swarm)
    swarm.publish([action("poison", "facts", ("set", "k", 666))])
    asyncio.run(graph.ainvoke({"notes": []}, T))
    swarm.recover(["poison"])
    assert graph.get_state(T).values == {"notes": left}


def test_a_change_in_place_and_a_state_with_cycles_are_recorded(swarm):
    class Search(TypedDict):
        found: dict
        tree: dict

    def grow(state):
        state["found"]["pages"][0]["text"] = "poison"
        root = {"children": []}
        root["children"] += [{"parent": root}, {"parent": root}]
        return {**state, "tree": root}

    attach(chain(("grow", grow), state=Search), swarm).invoke({"found": {"pages": [{}], "query": "tides"}})
    assert actions(swarm, name="grow")[0].output == {
        "found": {"pages": [{"text": "poison"}]},
        "tree": {"children": [{"parent": "..."}] * 2},
    }


def test_a_key_too_long_to_be_put_is_a_miss(swarm):
    node = "look", lambda state: {"notes": [get_store().get(("cache",), "question " * 200)]}
    assert attach(chain(node, store=InMemoryStore()), swarm).invoke({"notes": []}) == {"notes": [None]}


def test_a_run_inside_a_saga_is_taken_back_with_it(swarm):
    undone = []
    book = swarm.effect(key=str, undo=lambda record: undone.append(record.key))(lambda flight: None)
    nodes = says("plan"), ("book", lambda state: book("LH400") or get_store().put(("trips",), "ann", {}))
    graph, thread = attach(chain(*nodes, checkpointer=InMemorySaver(), store=InMemoryStore()), swarm), swarm.thread("a")
    with pytest.raises(LookupError), thread.saga("trip"), thread.step():
        graph.invoke({"notes": []}, T)
        raise LookupError
    assert (undone, graph.store.search(()), graph.get_state(T).values) == (["LH400"], [], {})


def test_looking_at_a_thread_is_a_recorded_read(swarm):
    worker = attach(chain(says("poison"), checkpointer=InMemorySaver()), swarm)
    boss = attach(chain(("watch", lambda state: worker.get_state(OTHER).values), checkpointer=InMemorySaver()), swarm)
    worker.invoke({"notes": []}, OTHER)
    assert boss.invoke({"notes": []}, T) == {"notes": ["poison"]}
    with swarm.thread("plain").step() as step:
        step.set("seen", [past.values for past in worker.get_state_history(OTHER)])
    swarm.recover([actions(swarm, name="poison")[0].id])
    assert (boss.get_state(T).values, swarm.state("plain")) == ({"notes": []}, {})
