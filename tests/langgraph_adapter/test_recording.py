"""What a run leaves in the log."""

import json
import uuid
from typing import TypedDict

from langchain_core.messages import AIMessage
from langgraph.config import get_store
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from langgraph_adapter.graphs import Text, actions, ask, chain
from unpoison.langgraph import attach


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
