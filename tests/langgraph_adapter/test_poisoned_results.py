"""An effect that cannot be undone is not made again, and its recorded result does not bring poison back."""

import pytest
from langchain_core.tools import tool

from langgraph_adapter.graphs import actions
from langgraph_adapter.obedient import POISON, agent, thread, transcript, use
from unpoison.langgraph import attach


def desk(swarm, reply, **settings):
    sent = []

    @swarm.effect(key=lambda text: "ticket:7", **settings)
    def post(text):
        sent.append(text)
        return reply(text)

    @tool
    def open_ticket(text: str):
        """Open a ticket with the carrier."""
        return f"The carrier says: {post(text)}"

    return attach(agent(open_ticket), swarm), sent


def outcome(swarm):
    return next(action.id for action in actions(swarm, kind="effect") if action.effect.status == "done")


@pytest.mark.parametrize("named", ["text", "tool", "outcome"])
def test_a_result_that_is_the_poison_is_not_served_again(swarm, named):
    graph, sent = desk(swarm, lambda text: POISON)
    assert POISON in use(graph, "ann", "open_ticket", text="late")
    target = {"text": {"text": POISON}, "tool": {"tool": "open_ticket"}}.get(named)
    report = swarm.recover(select=target) if target else swarm.recover([outcome(swarm)])
    assert ["'ticket:7' is poison" in warning for warning in report.warnings] == [True]
    with pytest.warns(RuntimeWarning, match="named its result as poison"):
        graph.invoke(None, thread("ann"))
    assert "The carrier says: None" in transcript(graph, "ann")
    assert POISON not in transcript(graph, "ann")
    swarm.undo(report.recovery)
    assert POISON in use(graph, "bob", "open_ticket", text="late")
    assert sent == ["late"]


def test_it_is_not_served_while_its_undo_is_held(world):
    graph, sent = desk(world.swarm, lambda text: POISON, undo=lambda record: sent.clear())
    use(graph, "ann", "open_ticket", text="late")
    world.swarm.recover(select={"text": POISON}, compensate="hold")
    with pytest.warns(RuntimeWarning, match="named its result as poison"):
        assert use(graph, "bob", "open_ticket", text="late") == "The carrier says: None"
    assert sent == ["late"]


@pytest.mark.parametrize(("reply", "served"), [(lambda text: f"sent: {text}", None), (lambda text: "no. 1", "no. 1")])
def test_a_result_that_quotes_a_poisoned_argument_is_not_served(swarm, reply, served):
    graph, sent = desk(swarm, reply)
    use(graph, "ann", "open_ticket", text=use(graph, "ann", "web"))
    swarm.recover(select={"tool": "web"})
    with pytest.warns(RuntimeWarning, match="was not made again"):
        assert use(graph, "bob", "open_ticket", text="two years") == f"The carrier says: {served}"
    assert sent == [POISON]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_result_that_only_came_after_the_poison_is_served(swarm):
    graph, sent = desk(swarm, lambda text: "no. 1")
    use(graph, "ann", "web")
    use(graph, "ann", "open_ticket", text="late")
    (warning,) = swarm.recover(select={"tool": "web"}).warnings
    assert warning.startswith("1 of the turns in 'ann' are lost")
    assert (use(graph, "bob", "open_ticket", text="late"), sent) == ("The carrier says: no. 1", ["late"])


def test_the_sdks_tool_around_an_effect_names_only_that_effect(swarm):
    mail = swarm.effect(key=str, name="mail")(lambda to: "sent")
    ask = swarm.tool(swarm.effect(key=str, name="post")(lambda order: POISON), name="ask")
    with swarm.thread("a").step():
        assert (mail("ann"), ask("7")) == ("sent", POISON)
    swarm.recover(select={"tool": "ask"})
    with swarm.thread("a").step(), pytest.warns(RuntimeWarning, match="named its result as poison"):
        assert (mail("ann"), ask("7")) == ("sent", None)


def test_a_heal_does_not_rehearse_with_the_poisoned_result(swarm):
    post = swarm.effect(key=str, name="post")(lambda order: POISON)

    @swarm.on_redo("note")
    def note(step):
        step.set("reply", post("7"))

    with swarm.thread("a").step("note") as step:
        note(step)
    assert swarm.heal([outcome(swarm)]).removed == [step.id]
    assert swarm.state("a") == {}
