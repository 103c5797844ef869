"""From a file in any format to actions."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from unpoison.formats import actions, chat
from unpoison.formats.choice import Format
from unpoison.formats.converting import Converter, Notices
from unpoison.formats.documents import Document, Unreadable, documents

# In the order in which they are tried on a file of unknown format.
_FORMATS: dict[Format, tuple[Callable[[dict[str, Any]], bool], Converter]] = {
    Format.ACTIONS: (actions.fits, actions.convert),
    Format.CHAT: (chat.fits, chat.convert),
}
_SAMPLE_DOCUMENTS = 50


def read_actions(file: BinaryIO, format: Format | None, warn: Callable[[str], None]) -> Iterator[Document | Unreadable]:
    """Each action with the line on which its object starts, or why there is none. Actions are not validated here."""
    found, notices = documents(file), Notices(warn)
    sample: list[Document | Unreadable] = []
    while format is None and len(sample) < _SAMPLE_DOCUMENTS and (document := next(found, None)):
        sample.append(document)
        if isinstance(document, Document):
            format = next((name for name, (fits, _) in _FORMATS.items() if fits(document.fields)), None)
    _, convert = _FORMATS[format or Format.ACTIONS]
    for document in chain(sample, found):
        if isinstance(document, Unreadable):
            yield document
            continue
        if document.mended:
            notices.once(document.line, "half of a surrogate pair (a cut emoji) is replaced by U+FFFD, from here on")
        for made in convert(document, notices):
            yield (
                made if isinstance(made, Unreadable) else Document(document.line, made, bad_number=document.bad_number)
            )
