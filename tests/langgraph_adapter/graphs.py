"""Small graphs, and ways to poison them and to see what they recorded."""

import operator
from typing import Annotated, TypedDict

from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from unpoison.langgraph import attach

T = {"configurable": {"thread_id": "t"}}
OTHER = {"configurable": {"thread_id": "other"}}


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


class Text(TypedDict):
    notes: list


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


def ask(text):
    return {"messages": [("user", text)]}


def texts(state):
    return [message.content for message in state["messages"] if message.content]
