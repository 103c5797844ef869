import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver


@pytest.fixture
def swarm(embedded):
    return embedded.swarm


@pytest.fixture(params=["memory", "sqlite"])
def saver(request):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        yield InMemorySaver() if request.param == "memory" else SqliteSaver(connection)
