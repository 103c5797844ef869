"""Poison is followed through branches, subgraphs, tasks and error handlers, and no further."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.errors import NodeError
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Send

import unpoison
from langgraph_adapter.graphs import OTHER, Notes, T, Text, actions, chain, feed, look, says
from unpoison.langgraph import attach


def adds(text):
    return text, lambda state: {"notes": [*state["notes"], text]}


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


def test_looking_at_a_thread_is_a_recorded_read(swarm):
    worker = attach(chain(says("poison"), checkpointer=InMemorySaver()), swarm)
    boss = attach(chain(("watch", lambda state: worker.get_state(OTHER).values), checkpointer=InMemorySaver()), swarm)
    worker.invoke({"notes": []}, OTHER)
    assert boss.invoke({"notes": []}, T) == {"notes": ["poison"]}
    with swarm.thread("plain").step() as step:
        step.set("seen", [past.values for past in worker.get_state_history(OTHER)])
    swarm.recover([actions(swarm, name="poison")[0].id])
    assert (boss.get_state(T).values, swarm.state("plain")) == ({"notes": []}, {})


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
