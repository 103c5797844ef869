"""The SDK's effects, steps and sagas inside a graph, and a graph inside them."""

import asyncio
from contextlib import nullcontext, suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import RetryPolicy

import unpoison
from langgraph_adapter.graphs import Notes, T, actions, chain, feed, look, says
from support.worlds import action
from unpoison.langgraph import attach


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


def test_a_run_inside_a_saga_is_taken_back_with_it(swarm):
    undone = []
    book = swarm.effect(key=str, undo=lambda record: undone.append(record.key))(lambda flight: None)
    nodes = says("plan"), ("book", lambda state: book("LH400") or get_store().put(("trips",), "ann", {}))
    graph, thread = attach(chain(*nodes, checkpointer=InMemorySaver(), store=InMemoryStore()), swarm), swarm.thread("a")
    with pytest.raises(LookupError), thread.saga("trip"), thread.step():
        graph.invoke({"notes": []}, T)
        raise LookupError
    assert (undone, graph.store.search(()), graph.get_state(T).values) == (["LH400"], [], {})
