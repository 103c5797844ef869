"""An attached graph against the same graph with SqliteSaver alone, and how its storage grows."""

import time
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph

import unpoison
from benchmarks.bench import Bench
from benchmarks.figures import Figure, check, interleave
from benchmarks.peers import counting_graph, graph_rate, sqlite_saver
from unpoison.langgraph import attach
from unpoison.sdk.swarm import Swarm

_STEPS = 200
_STORAGE_STEPS = 1000


def _default_rate(graph: Any, steps: int) -> float:
    """Steps a second with LangGraph's default durability, which saves in the background."""
    config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": steps + 10}
    began = time.perf_counter()
    check("the graph's count", graph.invoke({"steps": 0, "note": ""}, config)["steps"], steps)
    return steps / (time.perf_counter() - began)


def _rates(bench: Bench, swarm: Swarm, where: str) -> Iterator[Figure]:
    steps = max(bench.scaled(_STEPS), 50)

    def trial(rate: Any, attached: bool) -> float:
        with sqlite_saver(bench.folder) as saver:
            graph = counting_graph(steps).compile(checkpointer=saver)
            return float(rate(attach(graph, swarm) if attached else graph, steps))

    trial(_default_rate, True)  # Warms the broker's compiler.
    for durability, rate in (("async", _default_rate), ("sync", graph_rate)):
        rates = interleave(partial(trial, rate, True), partial(trial, rate, False))
        yield Figure(f"An attached graph against SqliteSaver alone, {where}, {durability}", *rates, "/s", at_least=0.5)


def _stored_bytes(bench: Bench, steps: int) -> float:
    """The embedded folder, less an empty one, after one thread has gained a message at each step."""
    graph = StateGraph(MessagesState).add_node("say", lambda state: {"messages": [AIMessage(uuid.uuid4().hex * 8)]})
    graph.add_edge(START, "say")
    graph.add_conditional_edges("say", lambda state: "say" if len(state["messages"]) < steps else END)
    sizes = []
    for talks in (False, True):
        with unpoison.connect(dir=(folder := bench.folder / uuid.uuid4().hex)) as swarm:
            if talks:
                said = attach(graph.compile(), swarm).invoke({"messages": []}, {"recursion_limit": steps + 10})
                check("the number of messages", len(said["messages"]), steps)
        sizes.append(sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()))
    return sizes[1] - sizes[0]


def measure(bench: Bench) -> Iterator[Figure]:
    with unpoison.connect(dir=bench.folder / uuid.uuid4().hex) as swarm:
        yield from _rates(bench, swarm, "embedded")
    with bench.deploy() as deployment:
        yield from _rates(bench, deployment.swarm, "on Kafka")
    long, short = ([_stored_bytes(bench, steps) / steps] for steps in (_STORAGE_STEPS, _STORAGE_STEPS // 4))
    yield Figure("Bytes stored for a graph's step, over 1,000 steps against 250", long, short, "B", at_most=1.2)
