"""The archive keeps what Kafka drops."""

import pytest

import unpoison
from support.histories import counts
from support.kafka import Kafka
from support.worlds import action, eventually
from unpoison.core.errors import HistoryGap
from unpoison.history import segments
from unpoison.history.expiry import expiry_warnings

pytestmark = pytest.mark.servers


def test_the_archive_serves_what_retention_drops_even_during_a_replay(make_world, monkeypatch):
    world = make_world("servers", shards=1)
    swarm, kafka, store = world.swarm, Kafka(world), world.store
    swarm.publish([action("p", "p", ("incr", "n", 1000)), *counts(0, 49)])
    world.command("snapshot")
    kafka.trim(50)
    swarm.publish(counts(49, 99))
    fetch, trimmed = segments.fetch, []

    def overtaken(*arguments):
        """Just as the reader turns from the archive to Kafka, the rest is archived and dropped."""
        if not trimmed:
            trimmed.append(True)
            world.command("snapshot")
            kafka.trim(100)
        return fetch(*arguments)

    monkeypatch.setattr(segments, "fetch", overtaken)
    assert sum(len(segment.records) for segment in segments.SegmentReader(store).read(0, 0, 100)) == 100
    assert trimmed
    assert [(one.start, one.end) for one in swarm.recover(["p"], strategy="replay").replayed] == [(0, 100)]
    store.view.clear(0)
    assert swarm.state() == {"p": {"n": 99}}

    swarm.publish([action("q", "p", ("incr", "n", 1000))])
    for name in store.objects.names("snapshots/0"):
        store.objects.delete(f"snapshots/0/{name}")
    store.objects.delete(f"archive/0/{50:015d}")
    with pytest.raises(unpoison.Refused, match="shard 0: offsets 50 to 99 are in neither"):
        swarm.recover(["q"], strategy="replay")
    with pytest.raises(HistoryGap):
        world.verify()
    assert swarm.state() == {"p": {"n": 1099}}


def test_a_warning_comes_before_retention_overtakes_the_archive(make_world):
    world = make_world("servers", shards=1, services=["journal", "replayer"])
    kafka = Kafka(world)
    world.swarm.publish(counts(0, 3))
    assert expiry_warnings(world.store) == []
    kafka.configure("retention.ms", "1000")
    (warning,) = eventually(lambda: [text for text in expiry_warnings(world.store) if "offsets 0 to 2" in text])
    assert "not archived" in warning
    world.start("snapshotter")
    world.command("snapshot")
    assert expiry_warnings(world.store) == []
