import json
import shlex
import sys

import pytest

from unpoison.cli import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command line in this process. Gives its JSON document, or else all that it printed."""

    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["unpoison", *shlex.split(line)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        assert ending.value.code == code, out + err
        return json.loads(out) if "--json" in line else out + err

    return run
