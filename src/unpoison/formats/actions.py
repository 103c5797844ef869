"""The `actions` format: each object is an action, as on the topic."""

from collections.abc import Iterator
from typing import Any

from unpoison.core.action import FIELDS, Op, Read
from unpoison.formats.conversion import Notices
from unpoison.formats.documents import Document

_PARTS = (("ops", Op.__struct_fields__, " of an op"), ("reads", Read.__struct_encode_fields__, " of a read"))


def fits(fields: dict[str, Any]) -> bool:
    return "partition" in fields or "ops" in fields


def convert(document: Document, notices: Notices) -> Iterator[dict[str, Any]]:
    notices.unknown_fields(document.line, document.fields, FIELDS)
    for name, known, of in _PARTS:
        if isinstance(parts := document.fields.get(name), list):
            for part in parts:
                if isinstance(part, dict):
                    notices.unknown_fields(document.line, part, known, of)
    yield document.fields
