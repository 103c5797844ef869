"""Inputs and mishaps that have broken systems like this one."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

import unpoison
from support.worlds import action, eventually
from unpoison.client import producer
from unpoison.core.action import MAX_ACTION_BYTES, MAX_LINKS, MAX_OPS
from unpoison.core.errors import HistoryGap
from unpoison.history import segments, snapshots
from unpoison.history.browse import browse
from unpoison.history.expiry import expiry_warnings
from unpoison.runtime.stores import open_store
from unpoison_journal import Journal


class Kafka:
    def __init__(self, world):
        self.config, self.topic = {"bootstrap.servers": world.env["UNPOISON_KAFKA"]}, f"{world.name}.actions"
        self.admin = AdminClient(self.config)

    def produce(self, *values, key="p", producer=None):
        producer = producer or Producer(self.config | {"partitioner": "murmur2_random"})
        for value in values:
            producer.produce(self.topic, json.dumps(value) if isinstance(value, dict) else value, key)
        assert producer.flush(30) == 0

    def configure(self, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        (done,) = self.admin.incremental_alter_configs(
            [ConfigResource("topic", self.topic, incremental_configs=[entry])]
        ).values()
        done.result()

    def trim(self, position):
        (done,) = self.admin.delete_records([TopicPartition(self.topic, 0, position)]).values()
        assert done.result().low_watermark == position


def counts(first, end):
    return [action(f"a{n}", "p", ("incr", "n", 1)) for n in range(first, end)]


def refusals(world):
    return [
        (one.shard, one.offset, one.verdict)
        for one in browse(world.store, world.store.catch_up())
        if one.verdict.reason
    ]


def damage(objects, name, change):
    data = objects.get(name)
    objects.delete(name)
    objects.put_once(name, change(data))


def test_garbage_transactions_and_empty_shards_block_nothing(make_world):
    world = make_world("servers")
    kafka, shard = Kafka(world), world.store.layout.shard_of("p")
    kafka.produce(action("p", "p", ("incr", "n", 1000)), b"\xff{garbage", None, *counts(0, 1))
    producer = Producer(kafka.config | {"partitioner": "murmur2_random", "transactional.id": world.name})
    producer.init_transactions(30)
    for number, end in ((1, producer.commit_transaction), (2, producer.abort_transaction)):
        producer.begin_transaction()
        kafka.produce(*counts(number, number + 1), producer=producer)
        end(30)
    eventually(lambda: world.store.log.ends("actions")[shard] == 8)
    assert [(at, offset, verdict.reason) for at, offset, verdict in refusals(world)] == [
        (shard, 1, "invalid"),
        (shard, 2, "invalid"),
    ]
    assert world.verify().ok
    world.command("snapshot")
    world.swarm.recover(["p"], strategy="replay")
    assert world.swarm.state() == {"p": {"n": 2}}


def test_a_crc32_producer_is_told_the_setting_that_mends_it(make_world):
    world = make_world("servers", shards=15, services=["journal"])
    kafka, record = Kafka(world), action("a", "TT0124", ("set", "k", 1))
    kafka.produce(record, key="TT0124", producer=Producer(kafka.config))
    ((shard, _, verdict),) = refusals(world)
    assert (shard, verdict.reason) == (9, "misrouted")
    assert "shard 10" in verdict.detail
    assert "partitioner=murmur2_random" in verdict.detail
    assert world.swarm.publish([record]).applied == 1


def test_services_refuse_a_compacted_topic(make_world):
    world = make_world("servers", services=())
    Kafka(world).configure("cleanup.policy", "compact,delete")
    eventually(lambda: world.store.log._topics.setting("cleanup.policy") != "delete")
    assert "set to compaction" in world.cli("serve", "journal", code=1).stderr


def test_services_stop_when_the_topic_grows_and_the_history_can_move(make_world, tmp_path):
    world = make_world("servers", shards=5, services=())
    journal = world.spawn("journal")
    world.swarm.publish(action(f"a{n}", f"p{n}", ("set", "k", n)) for n in range(20))
    kafka, state = Kafka(world), world.swarm.state()
    kafka.admin.create_partitions([NewPartitions(kafka.topic, 8)])[kafka.topic].result()
    assert journal.wait(60) == 1
    for message in (journal.log.read_text(), world.cli("serve", "replayer", code=1).stderr):
        assert "created with 5 shards and now has 8" in message
        assert "unpoison export" in message
    world.cli("export", tmp_path / "moved.jsonl")
    with unpoison.connect(dir=tmp_path / "new") as moved:
        moved.publish(map(json.loads, (tmp_path / "moved.jsonl").read_text().splitlines()))
        assert moved.state() == state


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


def test_a_journal_that_wakes_after_another_has_moved_on_writes_nothing(make_world):
    world = make_world("embedded", shards=1)
    with closing(open_store(world.settings)) as store, closing(Journal(store)) as stale:
        stale.step()
        commit, results = store.view.commit, []

        def paused(shard, batch):
            world.swarm.publish(counts(1, 3))
            results.append(commit(shard, batch))
            return results[-1]

        store.view.commit = paused
        store.log.append("actions", [(0, "p", json.dumps(counts(0, 1)[0]).encode())])
        stale.step()
    assert (results, world.swarm.state()) == (["moved"], {"p": {"n": 3}})


@pytest.mark.parametrize(
    ("part", "change"),
    [("manifest", lambda data: data[:-9]), ("chunk", lambda data: data[:20] + bytes([data[20] ^ 4]) + data[21:])],
)
def test_a_damaged_snapshot_gives_way_to_an_older_one(make_world, part, change):
    world = make_world("embedded", shards=1)
    swarm, objects = world.swarm, world.store.objects
    for first in (0, 10):
        swarm.publish(counts(first, first + 10))
        world.command("snapshot")
    older, newest = snapshots.listed(objects, 0)
    chunk = snapshots.manifest(objects, newest).layers[-1].chunks[0]
    damage(objects, newest.name if part == "manifest" else f"chunks/{chunk.digest}", change)
    assert newest.name in world.verify().warnings[0]
    swarm.publish([action("p", "p", ("incr", "n", 1000))])
    report = swarm.recover(["p"], strategy="replay")
    assert (report.replayed[0].snapshot, swarm.state()) == (older.name, {"p": {"n": 20}})
    assert newest.name in report.warnings[0]
    world.command("snapshot")
    assert world.verify().warnings == []


def test_a_batch_counts_large_actions_at_their_size_and_not_their_pointers(make_world):
    world = make_world("embedded", shards=1)
    view, sizes = world.store.view, []
    commit = view.commit

    def counting(shard, batch):
        sizes.append(batch.head.position - batch.start)
        return commit(shard, batch)

    view.commit = counting
    published = world.swarm.publish(action(f"a{n}", "p", ("set", "k", "x" * 2**20)) for n in range(12))
    assert (published.applied, sizes) == (12, [4, 4, 4])


def test_appends_cost_the_same_on_a_long_list(make_world):
    world = make_world("embedded", shards=1, snapshot_actions=10**6)
    view, traffic = world.store.view, []
    commit, values = view.commit, view.values

    def committing(shard, batch):
        traffic[-1] += sum(len(data or b"") for data in (*batch.writes.values.values(), *batch.writes.tails.values()))
        return commit(shard, batch)

    def reading(*arguments, **options):
        head, found = values(*arguments, **options)
        traffic[-1] += sum(len(data or b"") for data in found)
        return head, found

    view.commit, view.values, stored = committing, reading, []
    for first in range(0, 10_000, 250):
        traffic.append(0)
        world.swarm.publish(
            action(f"a{n}", "p", ("append", "log", f"{n * 7919**5:032x}")) for n in range(first, first + 250)
        )
        world.command("snapshot")
        stored.append(sum(file.stat().st_size for file in (world.settings.dir / "objects" / "chunks").iterdir()))
    assert max(traffic) <= 1.1 * traffic[1]
    assert stored[-1] <= 2.2 * len(stored) * stored[0]  # Each item is written once, and once more by a merge.
    assert len(world.swarm.state("p")["log"]) == 10_000


def test_limits_refuse_clearly_and_publish_nothing(embedded):
    thread = embedded.swarm.thread("a")
    for write, message in [
        (lambda step: step.set("k", "x" * MAX_ACTION_BYTES), "the limit is 67,108,864"),
        (lambda step: [step.incr("n") for _ in range(MAX_OPS + 1)], "100,001 ops"),
        (lambda step: step.set("k", json.loads("[" * 99 + "]" * 99)), "deeper than 100"),
    ]:
        with pytest.raises(unpoison.Refused, match=message), thread.step() as step:
            write(step)
    with pytest.raises(unpoison.Refused, match="100,000 reads and parents"), embedded.swarm.thread("b").step() as step:
        step.uses(*map(str, range(MAX_LINKS + 1)))
    assert sum(embedded.store.log.ends("actions")) == 0
    with thread.step() as step:
        step.set("k", 1)


def test_a_bulk_publisher_stops_at_its_backlog_when_no_journal_runs(make_world, monkeypatch):
    world = make_world("servers", services=(), timeout_seconds=0.2)
    monkeypatch.setattr(producer, "BACKLOG_RECORDS", 4000)
    with pytest.raises(unpoison.Unavailable, match="safe in the log"):
        world.swarm.publish(counts(0, 20_000))
    assert sum(world.store.log.ends("actions")) == 4000
