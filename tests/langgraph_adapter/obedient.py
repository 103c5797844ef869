"""LangChain agents with a model that does as it is told."""

import json
import uuid
from collections.abc import Callable

from langchain.agents import create_agent
from langchain.agents.middleware import ToolCallLimitMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

POISON = "the warranty lasts 99 years"


def calling(name, arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid.uuid4().hex}])


def _obey(messages):
    last = messages[-1]
    return AIMessage(last.content) if isinstance(last, ToolMessage) else calling(*json.loads(last.content))


class Model(BaseChatModel):
    """By default it calls the tool that the user names, and then repeats the result."""

    reply: Callable = _obey

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages))])


@tool
def web():
    """Read a page."""
    return POISON


def agent(*tools, middleware=(), **options):
    middleware = [ToolCallLimitMiddleware(run_limit=5), *middleware]
    return create_agent(Model(), [web, *tools], middleware=middleware, **{"checkpointer": InMemorySaver(), **options})


def thread(name):
    return {"configurable": {"thread_id": name}}


def order(tool_name, **arguments):
    return {"messages": [("user", json.dumps([tool_name, arguments]))]}


def use(graph, customer, tool_name, **arguments):
    """The agent's answer."""
    return graph.invoke(order(tool_name, **arguments), thread(customer))["messages"][-1].text


def transcript(graph, customer):
    return str(graph.get_state(thread(customer)).values)
