"""Reads a user's file from memory."""

import io

from unpoison.formats.documents import Unreadable
from unpoison.formats.reader import read_actions


def read(data, format=None, **options):
    """The actions, the refusals and the warnings."""
    warnings = []
    file = io.BytesIO(data.encode() if isinstance(data, str) else data)
    items = list(read_actions(file, format, warnings.append, **options))
    refused = [(item.line, item.reason) for item in items if isinstance(item, Unreadable)]
    return [item.fields for item in items if not isinstance(item, Unreadable)], refused, warnings
