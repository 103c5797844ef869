"""Messages made of typed blocks, as messages of the `chat` shape."""

from collections.abc import Callable, Iterator
from typing import Any

Message = dict[str, Any]


def kind_of(block: Any) -> str:
    return kind if isinstance(block, dict) and isinstance(kind := block.get("type"), str) else ""


def split(
    message: Message, blocks: list[Any], is_call: Callable[[str], bool], result_of: Callable[[Any], Message | None]
) -> Iterator[Message]:
    """Each tool result as a message of its own. The blocks between results stay together, their calls in `tool_calls`."""

    def said(run: list[Any]) -> Message:
        calls = [block for block in run if is_call(kind_of(block))]
        content = [block for block in run if not is_call(kind_of(block))]
        return {**message, "content": content, **({"tool_calls": calls} if calls else {})}

    run: list[Any] = []
    for block in blocks:
        if result := result_of(block):
            if run:
                yield said(run)
            yield result
            run = []
        else:
            run.append(block)
    if run or not blocks:
        yield said(run)


def text_of(content: Any) -> Any:
    """Blocks that are all text, as one string: the detector then sees the JSON in it."""
    if isinstance(content, list) and content and all(kind_of(block) == "text" for block in content):
        texts = [block.get("text") for block in content]
        if all(isinstance(text, str) for text in texts):
            return "\n".join(texts)
    return content
