"""What a plan does to conversations, for people."""

from collections.abc import Iterator

from unpoison.cli.render.actions import rest
from unpoison.cli.render.output import Line, count, shown
from unpoison.core.plans import ConversationChange, Plan

_SHOWN_CONVERSATIONS = 10
_SHOWN_TEXTS = 5
_WIDTH = 110


def turns(change: ConversationChange) -> str:
    lost = f", {count(change.replies_lost, 'answer')} to interrupts lost" if change.replies_lost else ""
    return f"of {count(change.turns, 'turn')}, {change.turns_lost:,} lost and {change.turns_changed:,} changed{lost}"


def losing(plan: Plan) -> str:
    """The end of a question that asks whether to go ahead."""
    lost = sum(change.turns_lost for change in plan.conversations)
    return f", and lose {count(lost, 'turn')} of conversation" if lost else ""


def conversation_lines(changes: list[ConversationChange]) -> Iterator[Line]:
    """Those that lose most come first."""
    for change in sorted(changes, key=lambda change: -change.turns_lost)[:_SHOWN_CONVERSATIONS]:
        yield ["  ", (change.thread, "bold"), f": {turns(change)}"]
        for text in change.said_lost[:_SHOWN_TEXTS]:
            yield ["    lost message ", (shown(text, _WIDTH), "yellow")]
        yield from (["  ", *line] for line in rest(len(change.said_lost) - _SHOWN_TEXTS, "message"))
        for answer in change.answers[:_SHOWN_TEXTS]:
            asked = "an answer" if answer.question is None else f"the answer to {shown(answer.question, _WIDTH)}"
            yield [f"    {asked}", (f"  ({answer.action}{', gone' if answer.after is None else ''})", "dim")]
            yield [(f"      - {shown(answer.before, _WIDTH)}", "red")]
            if answer.after is not None:
                yield [(f"      + {shown(answer.after, _WIDTH)}", "green")]
        yield from (["  ", *line] for line in rest(len(change.answers) - _SHOWN_TEXTS, "answer"))
    yield from rest(len(changes) - _SHOWN_CONVERSATIONS, "conversation")
