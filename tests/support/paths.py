"""Where the tests find the repository's files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
TRACES = ROOT.parent / "shared" / "traces"
"""Other people's traces. They are not part of the repository, and may be absent."""
