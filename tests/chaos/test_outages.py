"""What is said during an outage is true, and safe to show. These need no server."""

import subprocess
import sys
from contextlib import closing

import pytest

from unpoison import Unavailable
from unpoison.client import admin
from unpoison.core.progress import quiet
from unpoison.runtime.stores import open_store


@pytest.mark.parametrize(("taken_up", "said"), [(False, "will not run"), (True, "goes on when a replayer is back")])
def test_a_command_that_was_taken_up_in_silence_is_not_called_expired(make_world, monkeypatch, taken_up, said):
    world = make_world("embedded", timeout_seconds=0.05)
    monkeypatch.setattr(admin, "_SILENCE_SECONDS", 0)
    with closing(open_store(world.settings)) as store:
        if taken_up:
            store.objects.put_once(admin.started_name("c"), b"{}")
        with pytest.raises(Unavailable, match=said):
            admin.send(store, {"id": "c", "command": "snapshot"}, quiet)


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
