"""A running swarm on real servers."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

import unpoison
from support.worlds import action, eventually

pytestmark = pytest.mark.servers


class PlainClient:
    """What a program in any language can do: Kafka alone, with no SDK."""

    def __init__(self, world):
        servers = {"bootstrap.servers": world.env["UNPOISON_KAFKA"]}
        self.name = world.name
        self.producer = Producer(servers | {"partitioner": "murmur2_random"})
        self.events = world.enter_context(closing(Consumer(servers | {"group.id": "plain"})))
        self.events.assign([TopicPartition(f"{self.name}.events", 0, 0)])

    def send(self, topic, value, key=None):
        self.producer.produce(
            f"{self.name}.{topic}", value if isinstance(value, bytes | None) else json.dumps(value), key
        )
        assert self.producer.flush(30) == 0

    def command(self, command):
        """The events up to the one that ends the command."""
        self.send("admin", command)
        events = []
        while not events or events[-1]["status"] == "running":
            events.append(json.loads(eventually(lambda: self.events.poll(0.2)).value()))
        return events


def test_a_plain_producer_publishes_and_orders_a_recovery(make_world):
    world = make_world("servers")
    client = PlainClient(world)
    for record in [
        action("a0", "rates", ("set", "eur", 1.1)),
        action("p", "rates", ("set", "eur", 110)),
        action("a2", "acme", ("set", "quote", 13200), parents=["p"], reads=None, unknown="ignored"),
        action("a3", "acme", ("set", "name", "Acme")),
    ]:
        client.send("actions", record, record["partition"])

    for malformed, cause in [
        (b"{not json", "Invalid JSON"),
        (None, "Invalid JSON"),
        ({"id": "inc-42", "command": "explode"}, "explode"),
        ({"id": "inc-42", "command": "recover", "actions": ["p"], "max_remove": 1}, "max_remove"),
        ({"id": "inc-41", "command": "recover", "actions": ["nobody"]}, "'nobody'"),
        ({"id": "old", "command": "recover", "actions": ["p"], "expires": 1}, "expired"),
    ]:
        ending = client.command(malformed)[-1]
        assert ending["status"] == "failed"
        assert cause in ending["reason"]

    command = {"id": "inc-42", "command": "recover", "actions": ["p"], "reach": "context", "strategy": "replay"}
    events = client.command(command)
    assert {event["id"] for event in events} == {"inc-42"}
    assert (events[0]["status"], events[-1]["status"]) == ("running", "done")
    assert (events[-1]["recovery"], events[-1]["removed"]) == ("inc-42", ["p", "a2"])
    assert world.swarm.state() == {"rates": {"eur": 1.1}, "acme": {"name": "Acme"}}

    assert client.command({"id": "inc-43", "command": "undo", "recovery": "inc-42"})[-1]["status"] == "done"
    assert client.command(command) == events[-1:]
    assert world.swarm.state() == {"rates": {"eur": 110}, "acme": {"name": "Acme", "quote": 13200}}


def members(world, group):
    admin = AdminClient({"bootstrap.servers": world.env["UNPOISON_KAFKA"]})
    (described,) = admin.describe_consumer_groups([f"{world.name}.{group}"]).values()
    return sorted(len(member.assignment.topic_partitions) for member in described.result().members)


@pytest.mark.parametrize("strategy", ["replay", "rollback"])
def test_a_recovery_under_load_loses_nothing(make_world, strategy):
    world = make_world("servers", services=("snapshotter", "replayer"), snapshot_actions=50)
    for _ in range(2):
        world.spawn("journal")
    eventually(lambda: members(world, "journal") == [2, 2])
    swarm, partitions, stop = world.swarm, [f"customer/{number}" for number in range(12)], threading.Event()
    swarm.publish([action("a0", "rates", ("set", "eur", 1))])
    acknowledged = {partition: [] for partition in partitions}

    def agent(mine):
        """Does honest work and work that rests on the rate, on the same keys."""
        while not stop.is_set():
            for partition in mine:
                for reads in (False, True):
                    try:
                        with swarm.thread("agent", partition=partition).step() as step:
                            rate = step.get("eur", partition="rates") if reads else 1
                            step.append("steps", step.id)
                            step.incr("total", rate)
                        acknowledged[partition].append((step.id, rate))
                    except unpoison.Tainted:
                        assert rate == 666

    def work_goes_on():
        counts = {partition: len(steps) for partition, steps in acknowledged.items()}
        eventually(lambda: all(len(acknowledged[partition]) >= count + 6 for partition, count in counts.items()))

    with ThreadPoolExecutor(3) as pool:
        agents = [pool.submit(agent, partitions[number::3]) for number in range(3)]
        try:
            work_goes_on()
            swarm.publish([action("poison", "rates", ("set", "eur", 666))])
            work_goes_on()
            with pytest.raises(unpoison.Tainted), swarm.thread("slow").step() as step:
                step.set("quote", step.get("eur", partition="rates"))
                report = swarm.recover(["poison"], strategy=strategy)
            work_goes_on()
            assert world.verify().ok
        finally:
            stop.set()
        for finished in agents:
            finished.result()

    assert len({world.store.layout.shard_of(change.partition) for change in report.changes}) >= 3
    poisoned = {identity for steps in acknowledged.values() for identity, rate in steps if rate == 666}
    assert set(report.removed) == poisoned | {"poison"}
    kept = {partition: [identity for identity, rate in steps if rate == 1] for partition, steps in acknowledged.items()}
    expected = {partition: {"steps": steps, "total": len(steps)} for partition, steps in kept.items()}
    assert swarm.state() == expected | {"rates": {"eur": 1}}


def test_the_sweep_removes_what_came_through_another_shard(world):
    swarm, shard_of = world.swarm, world.store.layout.shard_of
    near, far = "p0", next(name for n in range(99) if shard_of(name := f"p{n}") != shard_of("p0"))
    swarm.publish([action("p", near, ("set", "k", 666)), action("good", far, ("incr", "n", 1))])
    swarm.recover(["p"])
    result = swarm.publish(
        [
            action("late", near, ("set", "k", 1), parents=["p"]),
            action("same shard", near, ("set", "k", 2), follows="late"),
            action("slips", far, ("incr", "n", 1000), follows="late"),
        ]
    )
    assert ([problem.id for problem in result.refused], result.applied) == (["late", "same shard"], 1)
    eventually(lambda: swarm.state() == {far: {"n": 1}})
    assert [problem.id for problem in swarm.publish([action("after", near, parents=["slips"])]).refused] == ["after"]
    assert world.verify().ok
