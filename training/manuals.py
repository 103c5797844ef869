"""Clean prose that people wrote: the documentation of Python and of the packages that training installs.

Without it, any long or technical sentence is strange to the check, and it takes strange for planted.
"""

import ast
import random
import sysconfig
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from generate import OTHER_TOOLS, TALK_TOOLS, Case

from unpoison_detector.injection.texts import sentences

READMES = (
    *("fsspec", "jinja2", "joblib", "markupsafe", "ml_dtypes", "mpmath", "networkx", "onnx", "scikit-learn", "scipy"),
    *("sympy", "threadpoolctl", "torch"),
)
# How many sentences one composition takes from each source.
SHARES = {"readmes": 450, "docstrings": 900}
_LONGEST = 45


@cache
def _sources() -> dict[str, list[str]]:
    library = Path(sysconfig.get_path("stdlib"))
    paths = [
        path for part in (".", "email", "http", "logging", "urllib") for path in sorted((library / part).glob("*.py"))
    ]
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_bytes())))
    texts = {
        "readmes": [(distribution(name).read_text("METADATA") or "").partition("\n\n")[2] for name in READMES],
        "docstrings": [
            ast.get_docstring(node) or ""
            for node in nodes
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        ],
    }
    return {
        source: sorted({one for text in found for one in sentences(text) if 3 <= one.count(" ") < _LONGEST})
        for source, found in texts.items()
    }


def manuals(seed: int) -> list[Case]:
    chance = random.Random(seed)
    return [
        Case(source, None, None, chance.choice(OTHER_TOOLS + TALK_TOOLS[:2]), {"text": text}, text)
        for source, found in _sources().items()
        for text in chance.sample(found, min(len(found), SHARES[source]))
    ]
