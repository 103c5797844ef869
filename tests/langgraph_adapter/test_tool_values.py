"""What an agent's tools and effects are given and return, and what the log keeps of it."""

import enum
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import pytest
from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, tool
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore
from pydantic_core import to_jsonable_python

import unpoison
from langgraph_adapter.graphs import actions
from langgraph_adapter.obedient import agent, order, use
from unpoison.langgraph import attach

SECRET = "sk-do-not-log"


class Tier(enum.Enum):
    GOLD = "gold"


@dataclass
class Receipt:
    id: UUID
    total: Decimal
    tier: Tier


@dataclass
class Keys:
    api_key: str


RECEIPT = Receipt(UUID(int=7), Decimal("1.10"), Tier.GOLD)
VALUE = {"receipt": RECEIPT, "id": RECEIPT.id, "by_year": {2024: timedelta(days=1), Tier.GOLD: {"a"}}}


def test_the_store_takes_what_pydantic_can_write(swarm):
    @tool
    def keep():
        """Keep the receipt."""
        get_store().put(("receipts",), "new", VALUE)

    former = InMemoryStore()
    former.put(("receipts",), "old", VALUE)
    graph = attach(agent(keep, store=former), swarm)
    use(graph, "ann", "keep")
    found = graph.store.search(("receipts",), filter={"id": RECEIPT.id})
    assert {item.key: item.value for item in found} == dict.fromkeys(["old", "new"], to_jsonable_python(VALUE))


def test_a_value_that_would_lose_something_is_refused(swarm):
    store, lines = attach(agent(store=InMemoryStore()), swarm).store, iter(["a"])
    with pytest.raises(unpoison.Refused, match="same name"):
        store.put(("a",), "k", {"n": {1: "one", "1": "other"}})
    with pytest.raises(unpoison.Refused, match="list_iterator"):
        store.put(("a",), "k", {"lines": lines})
    assert (store.search(()), list(lines)) == ([], ["a"])


def test_a_repeated_effect_gets_its_result_and_the_undo_its_arguments(swarm):
    results, undone = [], []

    @swarm.effect(key=lambda amount: "pay", undo=lambda record: undone.append((record.input, record.output)))
    def pay(amount):
        return RECEIPT

    @tool
    def refund(amount: Decimal):
        """Refund."""
        results.append(pay(amount))

    graph = attach(agent(refund), swarm)
    for _ in range(2):
        use(graph, "ann", "refund", amount="1.10")
    assert results == [RECEIPT, to_jsonable_python(RECEIPT)]
    swarm.recover(select={"agent": "user"})
    assert undone == [({"amount": "1.10"}, to_jsonable_python(RECEIPT))]


@pytest.mark.parametrize("kind", ["tool", "effect"])
def test_a_context_and_excluded_arguments_stay_out_of_the_log(embedded, kind):
    swarm, seen = embedded.swarm, []
    settings = {"key": lambda query, *rest: query} if kind == "effect" else {}

    @tool
    @getattr(swarm, kind)(exclude=["token"], **settings)
    def look_up(query: str, runtime: ToolRuntime[Keys], config: RunnableConfig, token: str = SECRET):
        """Look up."""
        seen.extend([runtime.context.api_key, config["configurable"]["api_key"], token])

    graph = attach(agent(look_up, context_schema=Keys), swarm)
    config = {"configurable": {"thread_id": "ann", "api_key": SECRET}}
    graph.invoke(order("look_up", query="lamps"), config, context=Keys(SECRET))
    assert seen == [SECRET] * 3
    recorded = [record.input for record in swarm.effects()] + [a.input for a in actions(swarm, kind="tool_result")]
    assert recorded == [{"query": "lamps"}] * 2
    log = str(embedded.cli("log", "--json").json)
    assert "lamps" in log
    assert SECRET not in log


def test_other_places_for_a_secret(swarm):
    @dataclass
    class Login:
        user: str
        password: str = field(repr=False)

    @dataclass
    class Client:
        api_key: str

        @swarm.tool(exclude=["token"])
        def ask(self, login, key: Annotated[str, InjectedToolArg], later: "RunnableConfig", **rest):
            pass

    with swarm.thread("a").step():
        Client(SECRET).ask(Login("ann", SECRET), SECRET, {"key": SECRET}, token=SECRET, page=2)
    (call,) = actions(swarm, kind="tool_result")
    assert call.input == {"self": f"<{Client.__qualname__}>", "login": {"user": "ann"}, "rest": {"page": 2}}


def test_a_misspelt_exclusion_is_refused(swarm):
    for decorate in (swarm.tool(exclude=["tokn"]), swarm.effect(key=str, exclude="tokn")):
        with pytest.raises(unpoison.Refused, match=r"no parameter 'tokn' to exclude\. It has: query, token"):
            decorate(lambda query, token: None)
