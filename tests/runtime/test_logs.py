"""What a service logs is safe to show."""

import subprocess
import sys

_LOGGING_SERVICE = """
import logging, unpoison_journal
from unpoison.runtime.serve.process import serve
from unpoison.runtime.settings import load_settings

def step(self, wait_seconds):
    logging.getLogger("unpoison_journal").warning("action %s", "a\\x1b[2J\\u202e\\nINFO forged")
    raise SystemExit

unpoison_journal.Journal.step = step
serve("journal", load_settings())
"""


def test_the_log_of_a_service_escapes_terminal_controls(embedded):
    done = subprocess.run([sys.executable, "-c", _LOGGING_SERVICE], capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert line.endswith(r"WARNING journal: action a\x1b[2J\u202e\nINFO forged")
