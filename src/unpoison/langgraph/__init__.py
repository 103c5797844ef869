"""Unpoison for a compiled LangGraph graph: `graph = attach(compiled, swarm)`. The submodules are private."""

try:
    from unpoison.langgraph.graph import attach, detach
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("langgraph", "langchain_core"):
        raise
    raise ModuleNotFoundError(f"{error}. Install it with: pip install 'unpoison[langgraph]'", name=error.name) from None

__all__ = ["attach", "detach"]
