"""From a file in any format to actions."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from unpoison.formats import actions, anthropic, chat, genai, otlp, unnamed
from unpoison.formats.choice import Format
from unpoison.formats.conversion import Converter, Notices
from unpoison.formats.documents import Document, Unreadable, documents

# In the order in which they are tried on a file of unknown format.
_FITS: dict[Format, Callable[[dict[str, Any]], bool]] = {
    Format.ACTIONS: actions.fits,
    Format.CHAT: chat.fits,
    Format.OTLP: otlp.fits,
}
_CONVERTERS: dict[Format, Converter] = {
    Format.ACTIONS: actions.convert,
    Format.CHAT: chat.convert,
    Format.ANTHROPIC: anthropic.convert,
}
_SAMPLE_DOCUMENTS = 50


def read_actions(
    file: BinaryIO, format: Format | None, warn: Callable[[str], None], *, name_by_line: bool = False
) -> Iterator[Document | Unreadable]:
    """Each action with the line on which its object starts, or why there is none. Actions are not validated here.

    `name_by_line` also takes conversations with no id, for a reader that stores nothing.
    """
    notices, stated = Notices(warn), format
    found = _noting_mends(documents(file), notices)
    if name_by_line:
        found = unnamed.named(found)
    sample: list[Document | Unreadable] = []
    while format is None and len(sample) < _SAMPLE_DOCUMENTS and (document := next(found, None)):
        sample.append(document)
        if isinstance(document, Document):
            format = next((name for name, fits in _FITS.items() if fits(document.fields)), None)
    if format is Format.OTLP:
        yield from genai.read(chain(sample, found), notices)
        return
    for document in chain(sample, found):
        if isinstance(document, Unreadable):
            yield document
            continue
        # A conversation of plain text fits both shapes, so the first one cannot speak for the file.
        has_blocks = format is Format.CHAT and stated is None and anthropic.fits(document.fields)
        for made in _CONVERTERS[Format.ANTHROPIC if has_blocks else format or Format.ACTIONS](document, notices):
            yield (
                made if isinstance(made, Unreadable) else Document(document.line, made, bad_number=document.bad_number)
            )


def _noting_mends(found: Iterable[Document | Unreadable], notices: Notices) -> Iterator[Document | Unreadable]:
    for document in found:
        if isinstance(document, Document) and document.mended:
            notices.once(document.line, "half of a surrogate pair (a cut emoji) is replaced by U+FFFD, from here on")
        yield document
