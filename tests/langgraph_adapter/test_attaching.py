"""An attached graph runs as it did, and can leave again."""

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

import unpoison
from langgraph_adapter.graphs import OTHER, T, actions, chain, feed, look, says
from unpoison.langgraph import attach, detach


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
