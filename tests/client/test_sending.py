"""What a sender is told when no service answers."""

from contextlib import closing

import pytest

import unpoison
from support.histories import counts
from unpoison import Unavailable
from unpoison.client import admin, producer
from unpoison.core.progress import quiet
from unpoison.runtime.stores import open_store


@pytest.mark.servers
def test_a_bulk_publisher_stops_at_its_backlog_when_no_journal_runs(make_world, monkeypatch):
    world = make_world("servers", services=(), timeout_seconds=0.2)
    monkeypatch.setattr(producer, "BACKLOG_RECORDS", 4000)
    with pytest.raises(unpoison.Unavailable, match="safe in the log"):
        world.swarm.publish(counts(0, 20_000))
    assert sum(world.store.log.ends("actions")) == 4000


@pytest.mark.parametrize(("taken_up", "said"), [(False, "will not run"), (True, "goes on when a replayer is back")])
def test_a_command_that_was_taken_up_in_silence_is_not_called_expired(make_world, monkeypatch, taken_up, said):
    world = make_world("embedded", timeout_seconds=0.05)
    monkeypatch.setattr(admin, "_SILENCE_SECONDS", 0)
    with closing(open_store(world.settings)) as store:
        if taken_up:
            store.objects.put_once(admin.started_name("c"), b"{}")
        with pytest.raises(Unavailable, match=said):
            admin.send(store, {"id": "c", "command": "snapshot"}, quiet)
