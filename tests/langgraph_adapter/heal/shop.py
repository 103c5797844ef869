"""A shop's agent, whose one bad warranty can be healed in many ways."""

import json

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langgraph_adapter.graphs import actions
from langgraph_adapter.obedient import Model, calling, thread
from unpoison.langgraph import attach

WRONG, RIGHT = "9871 years", "2 years"
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


class Shop:
    """The customer says `tool {json}` to have a tool called, in which `$` stands for the last warranty that was read."""

    def __init__(self, swarm, *, tools=(), middleware=(), run=None, **options):
        self.swarm, self.bank, self.ran, self.model_calls, self.catalogue = swarm, [], [], 0, WRONG
        self.run, self.reword = run or {}, lambda text: text

        @swarm.effect(key=lambda order: f"refund:{order}", undo=lambda done: self.bank.remove(done.input["order"]))
        def pay(order):
            self.bank.append(order)
            return f"refunded {order}"

        @tool
        def warranty():
            """Look the warranty up."""
            self.ran.append("warranty")
            return self.catalogue

        @tool
        def refund(order: str):
            """Pay an order back."""
            self.ran.append("refund")
            return pay(order)

        @tool
        def note(key: str, text: str):
            """Save a note."""
            self.ran.append("note")
            get_store().put(("notes",), key, {"text": text})
            return "saved"

        self.plain = create_agent(
            Model(reply=self._reply),
            [warranty, refund, note, *tools],
            middleware=[*middleware, HumanInTheLoopMiddleware({"refund": True})],
            **{"name": "shop", "checkpointer": InMemorySaver(), "store": InMemoryStore(), **options},
        )
        self.graph = attach(self.plain, swarm)

    def _reply(self, messages):
        self.model_calls += 1
        last = messages[-1]
        if isinstance(last, ToolMessage):
            return AIMessage(f"Done: {last.text}")
        known = next((one for one in (WRONG, RIGHT) if any(one in said.text for said in messages[:-1])), "unknown")
        name, _, arguments = self.reword(last.text).replace("$", known).partition(" ")
        return (
            calling(name, json.loads(arguments)) if arguments.startswith("{") else AIMessage(f"Echo {name} {arguments}")
        )

    def say(self, *texts, customer="ann", approve=True):
        for text in texts:
            result = self.graph.invoke({"messages": [("user", text)]}, thread(customer), **self.run)
            if approve and "__interrupt__" in result:
                result = self.graph.invoke(APPROVE, thread(customer), **self.run)
        return result["messages"][-1].text

    def messages(self, customer="ann", *, attached=True):
        return (self.graph if attached else self.plain).get_state(thread(customer)).values.get("messages", [])

    def texts(self, customer="ann", *, attached=True):
        """Also checks that each call has its result, as a model's provider would."""
        said = self.messages(customer, attached=attached)
        calls = [call["id"] for one in said if isinstance(one, AIMessage) for call in one.tool_calls]
        results = [one.tool_call_id for one in said if isinstance(one, ToolMessage)]
        waits = self.graph.get_state(thread(customer)).next
        assert calls[: len(results) if waits else None] == results
        return [one.text for one in said if one.text]

    def notes(self):
        return {item.key: item.value["text"] for item in self.graph.store.search(("notes",), limit=99)}

    def poison(self):
        return min(actions(self.swarm, name="warranty", kind="tool_result"), key=lambda action: action.time).id

    def heal(self, **options):
        return self.swarm.heal([self.poison()], **{"correct": {self.poison(): RIGHT}, **options})


STORY = [
    "hello",
    "warranty {}",
    'note {"key": "address", "text": "Elm Street"}',
    "again $",
    'refund {"order": "o1"}',
    'note {"key": "promise", "text": "$"}',
]


def told(warranty):
    """The thread after `STORY`."""
    return [
        *("hello", "Echo hello "),
        *("warranty {}", warranty, f"Done: {warranty}"),
        *(STORY[2], "saved", "Done: saved"),
        *("again $", f"Echo again {warranty}"),
        *(STORY[4], "refunded o1", "Done: refunded o1"),
        *(STORY[5], "saved", "Done: saved"),
    ]
