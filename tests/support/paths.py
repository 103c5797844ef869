"""Where the tests find the repository's files."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
TRACES = ROOT.parent / "shared" / "traces"
"""Other people's traces. They are not part of the repository, and may be absent."""


def manual_page(name):
    """The text of a page of the manual, in whichever folder it lies."""
    (page,) = ROOT.glob(f"docs/**/{name}")
    return page.read_text()


def code_blocks(text):
    """The language, the file name if one follows it, and the text of each fenced block of a page."""
    return re.findall(r"^```(\w*) ?(\S*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
