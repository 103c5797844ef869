"""Conversations with no id. They cannot be imported, since ids last for good, but they can be scanned."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from unpoison.formats.chat import is_message
from unpoison.formats.documents import Document, Unreadable


def named(found: Iterable[Document | Unreadable]) -> Iterator[Document | Unreadable]:
    """Each gets the name of the line on which it starts, such as `line-3`. A run of bare messages is one conversation."""
    on_line: Counter[int] = Counter()
    for one in _gathered(found):
        if isinstance(one, Document) and "messages" in one.fields and one.fields.get("id") is None:
            on_line[one.line] += 1
            number = f".{on_line[one.line]}" if on_line[one.line] > 1 else ""
            yield replace(one, fields=one.fields | {"id": f"line-{one.line}{number}"})
        else:
            yield one


def _gathered(found: Iterable[Document | Unreadable]) -> Iterator[Document | Unreadable]:
    def array_of(one: Document | Unreadable) -> int | None:
        return one.array if isinstance(one, Document) and is_message(one.fields) else None

    for array, run in groupby(found, array_of):
        if array is None:
            yield from run
            continue
        messages = [one for one in run if isinstance(one, Document)]
        bad_number = next((one.bad_number for one in messages if one.bad_number), None)
        yield Document(array or messages[0].line, {"messages": [one.fields for one in messages]}, bad_number=bad_number)
