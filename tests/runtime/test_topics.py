"""Services stop when the actions topic is no longer fit to be the log."""

import json

import pytest
from confluent_kafka.admin import NewPartitions

import unpoison
from support.kafka import Kafka
from support.worlds import PATIENCE, action, eventually

pytestmark = pytest.mark.servers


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
    assert journal.wait(PATIENCE) == 1
    for message in (journal.log.read_text(), world.cli("serve", "replayer", code=1).stderr):
        assert "created with 5 shards and now has 8" in message
        assert "unpoison export" in message
    world.cli("export", tmp_path / "moved.jsonl")
    with unpoison.connect(dir=tmp_path / "new") as moved:
        moved.publish(map(json.loads, (tmp_path / "moved.jsonl").read_text().splitlines()))
        assert moved.state() == state
