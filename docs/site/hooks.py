"""Adapts the pages, which are written for GitHub and for the tests, to MkDocs."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """Turns the file name that follows a code block's language into the block's title."""
    return re.sub(r"^(```\w+) (\S+)$", r'\1 title="\2"', markdown, flags=re.MULTILINE)
