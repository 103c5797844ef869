"""What changed in a tree, for a person to read."""

import difflib
import re
from collections.abc import Iterator

from unpoison.sdk.workspace.tree import Entry, Tree, changed, text_or_bytes

# difflib's time grows with the square of a file's length.
_MAX_LINES = 5000


def printable(text: str) -> str:
    """The text with escapes for whatever a terminal would act on."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def describe(before: Tree, after: Tree, prefix: str) -> str:
    lines = []
    for path in changed(before, after):
        old, new = before.get(path), after.get(path)
        verb = "changed" if old and new else "added" if new else "removed"
        kinds = " to ".join(dict.fromkeys(entry.kind for entry in (old, new) if entry))
        lines += [f"{verb} {kinds} {prefix + path!r}", *_content(old, new)]
    return printable("\n".join(lines))


def _content(old: Entry | None, new: Entry | None) -> Iterator[str]:
    before, after = (entry.data if entry else b"" for entry in (old, new))
    if before == after:
        return
    texts = [text for text in map(text_or_bytes, (before, after)) if isinstance(text, str)]
    if len(texts) < 2:
        yield f"binary: {len(before):,} bytes before, {len(after):,} after"
        return
    removed, added = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in texts)
    if min(len(removed), len(added)) > _MAX_LINES:
        yield f"too long to compare: {len(removed):,} lines before, {len(added):,} after"
        return
    for line in list(difflib.unified_diff(removed, added))[2:]:
        yield line.removesuffix("\n")
